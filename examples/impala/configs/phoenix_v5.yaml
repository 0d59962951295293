# Inherits IMPALA's recipe for ALE v5, unchanged.
env: {name: ALE/Phoenix-v5}
algorithm: {name: impala}
