defaults:
  - /method/gp@_here_
  - _self_

_target_: uqbench.methods.regression.GP
