steps: 5_000_000
env: {name: Seaquest}
algorithm:
  name: impala
  gamma: 0.99
  entropy_weight: 0.01
