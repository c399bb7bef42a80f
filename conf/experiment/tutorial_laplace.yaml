# @package _global_
# Lightning-UQ-Box's Laplace tutorial. It leaves the prior precision untuned.
defaults:
  - override /method: laplace
  - override /backbone: mlp
  - override /trainer: default
  - override /dataset: two_moons

figure_grid: 100
method:
  ood_score: entropy
  structure: full
  prior_precision: 1.0
  centred: false
  normalise: false
backbone:
  width: 50
  activation: tanh
dataset:
  train: 600
  val: 200
  cal: 0
  test: 10000
trainer:
  optimizer: adam
  schedule: constant
  weight_decay: 0.0
  lr: 0.01
  epochs: 100
  batch_size: 128
