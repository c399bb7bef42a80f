# From the UCI repository, by Tsanas and Xifara.
defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.UCI
name: energy
file: energy
columns: [compactness, surface_area, wall_area, roof_area, height, orientation, glazing_area, glazing_distribution]
target: heating_load
encode_numbers: true
val: 0.1  # shares of the split's training rows
cal: 0.1
split_seed: 0  # which of the 20 standard splits
download: true
ood: {}
val_ood: {}
near: []
