steps: 5_000_000
env: {name: Qbert}
algorithm:
  name: a2c
  gamma: 0.99
  entropy_weight: 0.01
