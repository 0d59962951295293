# Inherits IMPALA's recipe for ALE v5, with changes tuned on Pong. It is what train.py runs when given no flags.
steps: 2000000
env: {name: ALE/Pong-v5, num_envs: 16}
model: {previous_action: true}  # the action that may stick
algorithm:
  name: impala
  epochs: 2
  # Rallies are long under sticky actions, so credit has further to travel.
  gamma: 0.99
  trace_lambda: 0.95
  rollout_length: 32
  # Late in a run, rewards are rare, and smaller steps with a sharper policy win more of the long rallies.
  learning_rate: 0.001
  entropy_weight: 0.0015
  entropy_schedule: linear
  value_weight: 0.2
