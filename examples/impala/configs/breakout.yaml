steps: 5_000_000
env: {name: Breakout}
algorithm:
  name: impala
  gamma: 0.99
  entropy_weight: 0.01
