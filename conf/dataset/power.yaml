# From the UCI repository, by Tüfekci and Kaya.
defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.UCI
name: power
file: power-plant
columns: [temperature, vacuum, pressure, humidity]
target: output
encode_numbers: true
val: 0.1  # shares of the split's training rows
cal: 0.1
split_seed: 0  # which of the 20 standard splits
download: true
ood: {}
val_ood: {}
near: []
