defaults:
  - /method/table_network@_here_
  - _self_

_target_: uqbench.methods.regression.TableNetwork
ood_score: spread
