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
  coefficient: 3.0
  temperature: true
backbone:
  shortcut: pool
  activation: leaky_relu
dataset:
  val: 0.1
  cal: 0
