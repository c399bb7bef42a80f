# @package _global_
# The recipe of Mukhoti et al. (2023). It needs a GPU.
defaults:
  - override /method: ddu
  - override /backbone: wide_resnet
  - override /trainer: long
  - override /dataset: cifar10

method:
  normalise: false
  shrinkage: 0.0
  jitter: 0.0
  class_priors: false
  coefficient: 3.0
  temperature: true
trainer:
  precision: float32
backbone:
  shortcut: pool
  activation: leaky_relu
  dropout: 0.3
  as_in_ddu: true
dataset:
  val: 0.1
  cal: 0
  split_seed: ${seed}
  deviations: [0.2023, 0.1994, 0.2010]

published:
  source: Mukhoti et al. (2023), in the README of their code
  figures:
    cifar10:
      ddu: {accuracy: 0.9597, ece: 0.0085, auroc_svhn: 0.9809}
