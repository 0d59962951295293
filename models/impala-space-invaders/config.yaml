steps: 5000000
seed: 1
graph: dynamic
device: auto
env:
  name: SpaceInvaders
  num_envs: 32
  kwargs: {}
  wrappers: []
  max_episode_steps:
  timeout: 60.0
  startup_timeout: 120.0
  image_size: 54
  frame_stack: 1
  sticky_actions: 0.0
  flicker: 0.0
  life_loss_ends_return: true
model:
  encoder: small
  core: lstm
  hidden_size: 128
  num_layers: 1
  normalize: true
  join_input: true
  previous_action: false
  previous_reward: false
algorithm:
  name: impala
  source:
  gamma: 0.98
  trace_lambda: 0.9
  rollout_length: 16
  sequence_length: 16
  burn_in: 0
  epochs: 1
  minibatches: 2
  optimizer: muon
  learning_rate: 0.0015
  learning_rate_schedule:
  - - 0
    - 1
  - - 2500000
    - 1
  - - 3000000
    - 0.5
  - - 4000000
    - 0.5
  - - 5000000
    - 0
  entropy_weight: 0.01
  entropy_schedule:
  - - 0
    - 1
  - - 1000000
    - 1
  - - 1500000
    - 0.25
  value_weight: 0.5
  max_grad_norm: 0.5
  normalize_advantages: false
  scale_values: false
  clip_range: 0.2
  collect_ahead: false
  clip_rho: 1.0
  clip_pg_rho: 1.0
agent:
  source:
actors:
  count: 1
  backend: local
  address:
  files: []
  max_lag: 8
run:
  checkpoint_interval: 100000
  keep_checkpoints: 5
  log_interval: 5000
  eval_interval: 0
  eval_episodes: 10
versions:
  parlzoo: 0.1.0
  python: 3.11.7
  paddlepaddle: 3.3.1
  gymnasium: 1.4.0
  ale-py: 0.12.1
  numpy: 2.4.6
  bsuite: 0.3.6
