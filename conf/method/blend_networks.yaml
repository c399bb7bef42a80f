# The portfolio for images and series. On each fold, its members share one plain network.
defaults:
  - /method@members.softmax: softmax
  - /method@members.knn: knn
  - /method@members.laplace: laplace
  - /method@members.ddu: ddu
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
