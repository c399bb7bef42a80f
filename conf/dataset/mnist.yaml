_target_: uqbench.data.MNIST
name: mnist
val: 0.05  # shares of the official training set
cal: 0.05
limit: null  # use only this many of its images
split_seed: 0
download: true
ood: {}
val_ood: {}
