# @package _global_
# probly's NatPN tutorial. It never fits the flow as a density, so its evidence says little.
defaults:
  - override /method: natpn
  - override /backbone: mlp
  - override /trainer: default
  - override /dataset: mnist

method:
  ood_score: entropy
  flow: radial
  flow_layers: 6
  latent: 8
  warm_up: 0
  joint: 1
  fine_tune: 0
  lr_factor: 1
  max_lr: null
  normalise: false
  noise: 0.0
  keep_head: false
backbone:
  width: 256
dataset:
  val: 0
  cal: 0
trainer:
  optimizer: adam
  schedule: constant
  weight_decay: 0.0
  lr: 0.001
  epochs: 10
  stop_at_accuracy: 0.97
