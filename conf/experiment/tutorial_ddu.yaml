# @package _global_
# probly's DDU tutorial.
defaults:
  - override /method: ddu
  - override /backbone: resffn
  - override /trainer: default
  - override /dataset: mnist

method:
  normalise: false
  shrinkage: 0.0
  coefficient: 5.0
backbone:
  depth: 12
  width: 256
  activation: leaky_relu
dataset:
  val: 0
  cal: 0
trainer:
  optimizer: adam
  schedule: constant
  weight_decay: 0.0
  lr: 0.001
  epochs: 5
  stop_at_accuracy: 0.97
