steps: 2_600_000
env: {name: Qbert}
algorithm:
  name: impala
  gamma: 0.99
  learning_rate_schedule: [[0, 1], [2_100_000, 1], [2_600_000, 0]]
  entropy_weight: 0.01
