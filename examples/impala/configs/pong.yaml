env: {name: Pong}
algorithm: {name: impala}
