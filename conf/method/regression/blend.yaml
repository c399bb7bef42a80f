# The portfolio for tables, vectors and frozen features, from the cheapest member on.
defaults:
  - /method@members.forest: regression/forest
  - /method@members.boosting: regression/boosting
  - /method@members.random_boosting: regression/boosting
  - /method@members.gp: regression/gp
  - /method@members.binned_network: regression/table_network
  - /method@members.table_network: regression/table_network
  - _self_

_target_: uqbench.methods.Blend
name: blend
ood_score: unfamiliarity
members:
  random_boosting: {random_splits: true, leaf_size: 5}
  binned_network: {depth: 2, bins: 16, dropout: 0.15, lr: 0.002}
# These predict with one model of all rows, which is as good as their folds' average, and quicker.
refit: [forest, boosting, random_boosting, gp]
folds: auto  # 8, and 5 from 5,000 rows on
steps: 30  # greedy ones, each of which gives its member an equal share of the weight
