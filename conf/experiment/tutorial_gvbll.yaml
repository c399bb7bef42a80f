# @package _global_
# probly's G-VBLL tutorial. It ranks by entropy, which is lowest far from the data.
defaults:
  - override /method: gvbll
  - override /backbone: resffn
  - override /trainer: default
  - override /dataset: two_moons

figure_grid: 200
method:
  ood_score: entropy
  class_priors: false
  start: random
  noise: 1.0
backbone:
  depth: 12
  width: 128
dataset:
  train: 500
  val: 0
  cal: 0
  test: 10000
trainer:
  optimizer: adam
  schedule: constant
  weight_decay: 0.0
  lr: 0.003
  epochs: 1500
  batch_size: 500
