# @package _global_
# PostNet, dropout and the ensemble as in Charpentier et al. (2020), with the core five beside them.
defaults:
  - override /backbone: mlp
  - override /trainer: default
  - override /dataset: segment

seed: ${dataset.split_seed}  # as in the paper, each split starts from other weights
report: true
figures: false
backbone:
  depth: 3
  width: 64
dataset:
  holdout_val: 0
  standardise: false
  encode_numbers: false
  val: 0.2
  cal: 0
trainer:
  precision: float32
  optimizer: adam
  schedule: constant
  lr: 0.001
  weight_decay: 0.0
  encoder_decay: 0.0
  average: 0.0
  batch_size: 64
  epochs: 200
  patience: 20  # the paper waits for ten checks, and checks every second epoch
for_method:
  postnet: {latent: 6, flow_layers: 6, entropy_weight: 1.0e-5, ood_score: vacuity}
  dropout: {rate: 0.25, samples: 10, ood_score: top_class_variance}
  ensemble: {members: 10, ood_score: top_class_variance}

published:
  source: Charpentier et al. (2020)
  figures:
    segment:
      postnet: {accuracy: 0.9652, aupr_in_holdout: 0.9809}
      dropout: {accuracy: 0.9525, aupr_in_holdout: 0.4311}
      ensemble: {accuracy: 0.9727, aupr_in_holdout: 0.5813}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.split_seed: range(5)
      method: postnet,dropout,ensemble,ddu,natpn,gvbll,hetnet,laplace
