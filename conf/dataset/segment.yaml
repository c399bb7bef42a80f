defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.Segment
name: segment
holdout: [sky]  # classes that serve as OOD
holdout_val: 0.25  # the share of their rows that serves evaluate=val, and is not tested on
standardise: true  # false scales each column from 0 to 1
encode_numbers: true
test: 0.2
val: 0.1
cal: 0.1
split_seed: 0
folds: null  # cross-validate, in place of one test split
fold: null  # run only this one of the folds, counted from 0
download: true
ood: {}
val_ood: {}
near: []
