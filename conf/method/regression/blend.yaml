# The portfolio for tables, vectors and frozen features, from the cheapest member on.
defaults:
  - /method@members.shallow_boosting: regression/boosting
  - /method@members.forest: regression/forest
  - /method@members.boosting: regression/boosting
  - /method@members.binned_network: regression/table_network
  - /method@members.gp: regression/gp
  - /method@members.table_network: regression/table_network
  - _self_

_target_: uqbench.methods.Blend
name: blend
ood_score: unfamiliarity
members:
  shallow_boosting: {lr: 0.1, leaves: 6, leaf_size: 5, l2: 1.0}
  binned_network: {depth: 2, bins: 16, dropout: 0.15, lr: 0.002}
  # So that no member holds a training row.
  forest: {leaf_size: 3}
  gp: {inducing_points: blurred}
# These predict with one model of all rows, which is as good as their folds' average, and quicker.
refit: [forest, boosting, shallow_boosting, gp]
# Trees are slow, and left out, where the inputs times the classes are more than this.
widest: {shallow_boosting: 10000, forest: 10000, boosting: 10000}
folds: auto  # 8, and 5 from 5,000 rows on
steps: 30  # greedy ones, each of which gives its member an equal share of the weight
