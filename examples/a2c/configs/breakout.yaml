steps: 5_000_000
env: {name: Breakout}
algorithm:
  name: a2c
  gamma: 0.99
  entropy_weight: 0.01
