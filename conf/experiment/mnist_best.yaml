# @package _global_
# Our own best recipe for the core five on MNIST, chosen on the validation split.
defaults:
  - override /backbone: cnn
  - override /trainer: default
  - override /dataset: mnist

report: true
figures: false
backbone:
  channels: 24
  depth: 2
  activation: leaky_relu
dataset:
  crop_padding: 2
trainer:
  epochs: 7
  batch_size: 128
  lr: 0.005
  weight_decay: 0.1
for_method:  # options that only the named method gets
  ddu: {shrinkage: 0.1}

# Figures to show beside yours, by data set and method, where the method `any` stands for all. Each is
# named as a column of results.csv, or as a detection metric followed by its OOD set.
published:
  source: Charpentier et al. (2022), with six convolutions and a grid search
  figures:
    mnist:
      natpn: {accuracy: 0.9947, auroc_fashion_mnist: 0.9945}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: ddu,natpn,gvbll,hetnet,laplace
