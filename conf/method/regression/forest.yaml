defaults:
  - /method/forest@_here_
  - _self_

_target_: uqbench.methods.regression.Forest
ood_score: spread
