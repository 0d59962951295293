steps: 5_000_000
env: {name: BeamRider, image_size: 54} # at 42, distant saucers merge with the grid
algorithm:
  name: a2c
  gamma: 0.99
  entropy_weight: 0.01
