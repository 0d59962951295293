env: {name: Pong}
algorithm: {name: a2c}
