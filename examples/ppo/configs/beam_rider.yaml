steps: 1_800_000
env: {name: BeamRider, num_envs: 32, image_size: 54} # at 42, distant saucers merge with the grid
algorithm:
  name: ppo
  rollout_length: 32
  epochs: 2
  minibatches: 2
  learning_rate_schedule: [[0, 1], [1_300_000, 1], [1_800_000, 0]]
  clip_range: 0.2
  normalize_advantages: true
  value_weight: 1
  entropy_weight: 0.01
