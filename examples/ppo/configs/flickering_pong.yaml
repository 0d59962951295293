# Half the frames are blank (Hausknecht and Stone, 2015). To see what memory is worth, add --set model.core=none.
steps: 2_300_000
env: {name: Pong, flicker: 0.5, num_envs: 32}
algorithm:
  name: ppo
  epochs: 2
  minibatches: 2
  # Two rounds. The first learns to rally; the second, with a smaller entropy bonus, to win the point.
  learning_rate_schedule: [[0, 1], [800_000, 1], [1_300_000, 0], [1_320_000, 1], [1_700_000, 1], [2_300_000, 0]]
  entropy_weight: 0.002
  entropy_schedule: [[0, 1], [1_300_000, 1], [1_320_000, 0.25]]
