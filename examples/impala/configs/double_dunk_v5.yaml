# Inherits IMPALA's recipe for ALE v5, unchanged.
env: {name: ALE/DoubleDunk-v5}
algorithm: {name: impala}
