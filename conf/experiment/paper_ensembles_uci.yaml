# @package _global_
# Table 1 of Lakshminarayanan et al. (2017), over the 20 standard splits.
defaults:
  - override /method: ensemble
  - override /backbone: mlp
  - override /trainer: default
  - override /dataset: concrete

seed: ${dataset.split_seed}  # as in the paper, each split starts from other weights
report: true
figures: false
backbone:
  depth: 1
  width: 50
dataset:
  encode_numbers: false
  val: 0
  cal: 0
trainer:
  precision: float32
  optimizer: adam
  schedule: constant
  lr: 0.01  # the paper states 0.1, which does not give its figures
  weight_decay: 0.0
  encoder_decay: 0.0
  average: 0.0
  batch_size: 100
  epochs: 40
for_method:
  ensemble: {mixture: false, base.beta: 0.0}

published:
  source: Lakshminarayanan et al. (2017), Table 1
  figures:
    concrete: {ensemble: {nll: 3.06, rmse: 6.03}}
    energy: {ensemble: {nll: 1.38, rmse: 2.09}}
    wine_red: {ensemble: {nll: 0.94, rmse: 0.64}}
    yacht: {ensemble: {nll: 1.18, rmse: 1.58}}
    power: {ensemble: {nll: 2.79, rmse: 4.11}}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: concrete,energy,wine_red,yacht,power
      dataset.split_seed: range(20)
