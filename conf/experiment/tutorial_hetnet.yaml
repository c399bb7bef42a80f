# @package _global_
# probly's Het-Net tutorial.
defaults:
  - override /method: hetnet
  - override /backbone: mlp
  - override /trainer: default
  - override /dataset: noisy_moons

figure_grid: 200
method:
  rank: 10
  train_samples: 4
  samples: 800
backbone:
  width: 64
dataset:
  train: 500
  val: 0
  cal: 0
  test: 10000
trainer:
  optimizer: adam
  schedule: constant
  weight_decay: 0.0
  lr: 0.001
  epochs: 500
  batch_size: 500
