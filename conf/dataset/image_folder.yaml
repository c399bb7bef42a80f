defaults:
  - override /backbone@_global_.backbone: cnn
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.ImageFolder
name: ""  # empty is the folder's name
path: ???
size: auto  # the side that images are stored at; auto is their usual size, up to 224
flip: false  # mirror training images at random
class_level: auto  # below any splits, 1 if the outer folders are the classes, and 2 if the inner ones are
group: auto  # a regular expression for the unit in each path; auto finds repeated shots
holdout: []  # classes that serve as OOD
test_path: null  # test on this folder of classes
test: 0.2  # unless there is a test folder or a test_path
val: 0.1
cal: 0.1
split_seed: 0
folds: null  # cross-validate, in place of one test split
fold: null  # run only this one of the folds, counted from 0
ood: {}
val_ood: {}
near: []  # the OOD sets that resemble these data; the rest are then far
shifted: {}  # further labelled test sets, as in +dataset.shifted.NAME=PATH
