defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.Arrays
name: ""  # empty is the file's stem
path: ???
target: null  # y makes that array numbers to predict, in place of classes
scale: auto  # of a target: linear or log; auto tries both on a skewed one, and val decides
modality: auto  # image or series: what an array [N, A, B] holds
# Pixels up to 255 are divided by 255, or by their maximum if that is under 64. false leaves the values
# as they are, except that bytes become pixels from 0 to 1.
standardise: true
encode_numbers: true  # mlp and resffn get a vector's numbers as their asinh and as bins
group: auto  # finds units and copies, unless there is an array groups; null turns that off
time: auto  # finds an order in time, unless there is an array times; null turns that off
holdout: []  # classes that serve as OOD
test_path: null  # test on the x and y of this file
test: 0.2  # unless x_test or test_path gives the test set
val: 0.1
cal: 0.1
split_seed: 0
folds: null  # cross-validate, in place of one test split
fold: null  # run only this one of the folds, counted from 0
ood: {}
val_ood: {}
near: []  # the OOD sets that resemble these data; the rest are then far
shifted: {}  # further labelled test sets, as in +dataset.shifted.NAME=PATH
