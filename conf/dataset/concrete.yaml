# From the UCI repository, by Yeh.
defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.UCI
name: concrete
file: concrete
columns: [cement, slag, fly_ash, water, superplasticiser, coarse_aggregate, fine_aggregate, age]
target: strength
encode_numbers: true
val: 0.1  # shares of the split's training rows
cal: 0.1
split_seed: 0  # which of the 20 standard splits
download: true
ood: {}
val_ood: {}
near: []
