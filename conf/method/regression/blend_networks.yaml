# The portfolio for images and series. On each fold, its members share one plain network.
defaults:
  - /method@members.gaussian: gaussian
  - /method@members.knn: regression/knn
  - /method@members.laplace: regression/laplace
  - /method@members.ddu: regression/ddu
  - _self_

_target_: uqbench.methods.Blend
name: blend_networks
ood_score: neg_log_density
members:
  knn: {neighbours: means, k: 10}  # so that no member holds a training example
refit: []
widest: {}
folds: 5
steps: 30
