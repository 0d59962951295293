steps: 2500000
seed: 1
graph: dynamic
device: auto
env:
  name: VideoPinball
  num_envs: 16
  kwargs: {}
  wrappers: []
  max_episode_steps:
  log_info: []
  timeout: 60.0
  startup_timeout: 120.0
  image_size: 42
  frame_stack: 1
  sticky_actions: 0.25
  flicker: 0.0
  life_loss_ends_return: false
model:
  encoder: small
  mlp_sizes:
  - 64
  - 64
  core: lstm
  core_kwargs: {}
  hidden_size: 128
  num_layers: 1
  normalize: true
  join_input: true
  previous_action: true
  previous_reward: false
  detect_layout: false
algorithm:
  name: a2c
  source:
  gamma: 0.97
  trace_lambda: 0.95
  rollout_length: 32
  sequence_length: 32
  burn_in: 0
  epochs: 1
  minibatches: 1
  optimizer: muon
  learning_rate: 0.0025
  learning_rate_schedule: linear
  entropy_weight: 0.002
  entropy_schedule: constant
  value_weight: 0.5
  max_grad_norm: 0.5
  normalize_advantages: false
  min_advantage_std: 0.0
  scale_values: false
  collect_ahead: false
  schedules: {}
  clip_rho: 1.0
  clip_pg_rho: 1.0
  clip_range: 0.2
  target_kl:
agent:
  source:
actors:
  count: 0
  backend: local
  address:
  files: []
  device: auto
  lockstep: true
  max_lag: 8
run:
  checkpoint_interval: 100000
  keep_checkpoints: 5
  log_interval: 5000
  eval_interval: 0
  eval_episodes: 0
  eval_max_steps:
  max_replay_seconds: 600.0
  callbacks: []
  tensorboard: false
versions:
  parlzoo: 0.1.0
  python: 3.11.7
  paddlepaddle: 3.3.1
  gymnasium: 1.4.0
  ale-py: 0.12.1
  numpy: 2.4.6
  bsuite: 0.3.6
  popgym: 1.0.7
