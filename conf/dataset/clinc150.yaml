defaults:
  - override /backbone@_global_.backbone: text
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.CLINC150
name: clinc150
cal: 0.3  # a share of the official validation set
split_seed: 0
download: true
ood: {}
val_ood: {}
near: []
