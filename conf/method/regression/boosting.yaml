defaults:
  - /method/boosting@_here_
  - _self_

_target_: uqbench.methods.regression.Boosting
ood_score: spread
