steps: 2_500_000
env: {name: Breakout, num_envs: 32}
algorithm:
  name: ppo
  gamma: 0.99
  trace_lambda: 0.95
  rollout_length: 32
  epochs: 2
  minibatches: 2
  learning_rate: 0.002
  learning_rate_schedule: [[0, 1], [1_500_000, 1], [2_500_000, 0]]
  clip_range: 0.2
  normalize_advantages: true
  value_weight: 1
  entropy_weight: 0.01
