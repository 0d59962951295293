# Half the frames are blank (Hausknecht and Stone, 2015). To see what memory is worth, add --set model.core=none.
steps: 2_000_000
env: {name: Pong, flicker: 0.5}
algorithm: {name: ppo}
