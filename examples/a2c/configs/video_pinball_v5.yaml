# Inherits A2C's recipe for ALE v5, unchanged.
env: {name: ALE/VideoPinball-v5}
algorithm: {name: a2c}
