defaults:
  - /method/natpn_paper@_here_
  - _self_

_target_: uqbench.methods.regression.NatPN
