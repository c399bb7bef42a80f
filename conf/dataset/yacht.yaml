# From the UCI repository, by Gerritsma, Onnink and Versluis.
defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.UCI
name: yacht
file: yacht
columns: [buoyancy_position, prismatic_coefficient, length_displacement, beam_draught, length_beam, froude_number]
target: resistance
encode_numbers: true
val: 0.1  # shares of the split's training rows
cal: 0.1
split_seed: 0  # which of the 20 standard splits
download: true
ood: {}
val_ood: {}
near: []
