# PPO's defaults for bsuite, with a model made for long delays. docs/bsuite.md has its scores.
algorithm: {name: ppo}
model: {source: "model.py:LongMemory"}
