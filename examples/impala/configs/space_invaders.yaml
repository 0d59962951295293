steps: 5_000_000
env: {name: SpaceInvaders, image_size: 54} # at 42, shots are faint
algorithm:
  name: impala
  learning_rate_schedule: [[0, 1], [2_500_000, 1], [3_000_000, 0.5], [4_000_000, 0.5], [5_000_000, 0]]
  entropy_weight: 0.01
  entropy_schedule: [[0, 1], [1_000_000, 1], [1_500_000, 0.25]]
