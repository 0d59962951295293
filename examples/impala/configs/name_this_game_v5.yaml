# Inherits IMPALA's recipe for ALE v5, unchanged.
env: {name: ALE/NameThisGame-v5}
algorithm: {name: impala}
