# A sample of a public set of photos. suite=photos gives each of them its OOD sets.
defaults:
  - override /backbone@_global_.backbone: frozen_fast
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.PublicPhotos
name: ""  # empty is the source
source: ???  # clothing, eurosat, flowers, groceries, pacs, signs, solar or tiles
limit: 1400  # the size of the sample, which is the same for every split_seed; null takes all
size: 112  # the side that images are stored at; auto is their usual size, up to 224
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
