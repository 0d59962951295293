steps: 5_000_000
env: {name: Qbert}
algorithm:
  name: ppo
  gamma: 0.99
  trace_lambda: 0.95
  rollout_length: 32
  normalize_advantages: true
  entropy_weight: 0.01
