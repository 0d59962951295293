env: {name: Pong}
algorithm: {name: ppo}
