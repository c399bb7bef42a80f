# From the UCI repository, by Cortez et al.
defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.UCI
name: wine_red
file: wine-quality-red
columns: [fixed_acidity, volatile_acidity, citric_acid, residual_sugar, chlorides, free_sulfur_dioxide, total_sulfur_dioxide, density, pH, sulphates, alcohol]
target: quality
encode_numbers: true
val: 0.1  # shares of the split's training rows
cal: 0.1
split_seed: 0  # which of the 20 standard splits
download: true
ood: {}
val_ood: {}
near: []
