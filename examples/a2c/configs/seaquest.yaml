steps: 2_000_000
env: {name: Seaquest, num_envs: 32}
algorithm:
  name: a2c
  rollout_length: 16
  learning_rate: 0.002
  learning_rate_schedule: [[0, 1], [1_500_000, 1], [2_000_000, 0]]
  entropy_weight: 0.01
  entropy_schedule: [[0, 1], [600_000, 1], [620_000, 0.25]] # the score stayed near 300 until this fell
