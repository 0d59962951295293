steps: 1_500_000
env: {name: Boxing, num_envs: 32}
algorithm:
  name: ppo
  gamma: 0.95 # a punch pays at once
  trace_lambda: 0.8
  rollout_length: 32
  epochs: 2
  minibatches: 2
  learning_rate_schedule: [[0, 1], [500_000, 1], [1_430_000, 0.38], [1_500_000, 0]]
  clip_range: 0.2
  normalize_advantages: true
  value_weight: 1
  entropy_weight: 0.01
