defaults:
  - /method/mahalanobis@_here_
  - _self_

_target_: uqbench.methods.regression.Mahalanobis
