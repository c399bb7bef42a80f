defaults:
  - /method/knn@_here_
  - _self_

_target_: uqbench.methods.regression.KNN
