# CartPole with its velocities hidden: parlzoo train examples/ppo/cartpole.yaml
steps: 100_000
env: {name: CartPoleNoVelocity, num_envs: 32}
model: {previous_action: true}
algorithm:
  name: ppo
  gamma: 0.98
  rollout_length: 16
  epochs: 12
  minibatches: 1
  min_advantage_std: 0
  optimizer: muon
  learning_rate: 2e-3
  entropy_weight: 0
