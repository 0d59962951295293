steps: 2_000_000
env: {name: Freeway}
algorithm:
  name: a2c
  gamma: 0.99
  rollout_length: 64 # a crossing takes over 40 steps, and only its end is rewarded
  normalize_advantages: true # or the entropy bonus drowns the rare rewards
  entropy_weight: 0.01
