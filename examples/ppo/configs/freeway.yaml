steps: 1_000_000
env: {name: Freeway, num_envs: 32}
algorithm:
  name: ppo
  gamma: 0.99
  trace_lambda: 0.95
  epochs: 2
  minibatches: 2
  normalize_advantages: true # random play never crosses; this lets the policy drift until it does
  value_weight: 4
  entropy_weight: 0.1
  # Low while it drifts. Then high, or it settles on always going up, which scores 22.
  entropy_schedule: [[0, 0.1], [100_000, 0.1], [110_000, 1], [1_000_000, 0.1]]
