_target_: uqbench.data.Digits
name: digits
holdout: [8, 9]  # classes that serve as OOD
test: 0.25
val: 0.15
cal: 0.1
split_seed: 0
folds: null  # cross-validate, in place of one test split
fold: null  # run only this one of the folds, counted from 0
ood: {}
val_ood: {}
near: []
