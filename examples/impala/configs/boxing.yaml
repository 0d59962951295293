steps: 3_000_000
env: {name: Boxing}
algorithm:
  name: impala
  gamma: 0.99
  entropy_weight: 0.01
