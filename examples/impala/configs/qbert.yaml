steps: 5_000_000
env: {name: Qbert}
algorithm:
  name: impala
  gamma: 0.99
  learning_rate_schedule: constant
  entropy_weight: 0.01
