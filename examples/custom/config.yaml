steps: 20_000
env: {name: "env.py:TMaze", kwargs: {length: 6}}
model: {source: "model.py:MazeModel"}
algorithm: {name: ppo, learning_rate: 5e-3}
