defaults:
  - /method@base: gaussian  # choose another with method.base=NAME
  - _self_

_target_: uqbench.methods.Bag
name: bag
ood_score: ${.base.ood_score}
folds: auto  # 8, and 5 from 5,000 rows on
refit: false  # true predicts with one model of all rows, in place of the folds' average
