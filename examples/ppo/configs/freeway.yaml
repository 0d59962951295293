steps: 1_000_000
env: {name: Freeway}
algorithm:
  name: ppo
  gamma: 0.99
  trace_lambda: 0.95
  rollout_length: 32 # a crossing takes over 40 steps, and only its end is rewarded
  minibatches: 2
  epochs: 2
  clip_range: 0.2
