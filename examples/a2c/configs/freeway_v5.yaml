# Inherits A2C's recipe for ALE v5, unchanged.
env: {name: ALE/Freeway-v5}
algorithm: {name: a2c}
