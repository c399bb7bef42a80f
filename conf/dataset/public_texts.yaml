# A sample of a public set of short texts. suite=texts gives each of them its OOD sets.
defaults:
  - override /backbone@_global_.backbone: text
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.PublicTexts
name: ""  # empty is the source
source: ???  # banking77, clinc, hwu64, mpqa, snips, sst5 or trec
limit: 3000  # the size of the sample, which is the same for every split_seed; null takes all
holdout: []  # classes that serve as near OOD
borrow: []  # other sources, which serve as OOD
near: []  # those of them that are near; the others are far
test: 0.2  # unless the source has a test set
val: 0.1
cal: 0.1
split_seed: 0
folds: null
fold: null
download: true
ood: {}
val_ood: {}
