steps: 5_000_000
env: {name: SpaceInvaders, image_size: 54} # at 42, shots are faint
algorithm:
  name: a2c
  gamma: 0.99
  entropy_weight: 0.01
