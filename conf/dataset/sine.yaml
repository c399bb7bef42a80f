defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.Sine
name: sine
target: y
train: 1000  # sizes, in points
val: 500
cal: 500
test: 2000
far: 500  # each OOD set: the gap, and the points beyond both ends
split_seed: 0
ood: {}
val_ood: {}
near: []
