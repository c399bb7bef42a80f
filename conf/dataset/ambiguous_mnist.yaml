_target_: uqbench.data.AmbiguousMNIST
name: ambiguous_mnist
blends: 0.5  # per clean image
val: 0.05  # shares of the official training set
cal: 0.05
limit: null  # use only this many of its images
split_seed: 0
download: true
skip_ood: []  # OOD sets to leave out, and so not to download
ood: {}
val_ood: {}
near: []
