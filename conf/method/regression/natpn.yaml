defaults:
  - /method/natpn@_here_
  - _self_

_target_: uqbench.methods.regression.NatPN
