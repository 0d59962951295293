steps: 2_000_000
env: {name: Freeway}
algorithm:
  name: ppo
  gamma: 0.99
  trace_lambda: 0.95
  rollout_length: 64 # a crossing takes over 40 steps, and only its end is rewarded
  normalize_advantages: true
  entropy_weight: 0.01
