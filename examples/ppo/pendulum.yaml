# Pendulum with its velocity hidden: parlzoo train examples/ppo/pendulum.yaml
steps: 300_000
env: {name: PendulumNoVelocity, num_envs: 32}
model: {previous_action: true}
algorithm:
  name: ppo
  gamma: 0.95
  trace_lambda: 0.95
  rollout_length: 96
  sequence_length: 16
  epochs: 8
  minibatches: 4
  min_advantage_std: 0
  optimizer: muon
  learning_rate: 4e-3
  value_weight: 60 # its errors are small beside normalised advantages, and it teaches the core the velocity
  entropy_weight: 0.015
