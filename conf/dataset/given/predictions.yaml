# @package _global_
# The table that uqbench wrap measures another model on.
defaults:
  - /dataset/table@dataset

dataset:
  _target_: uqbench.data.Predictions
  name: wrapped
  predictions: ???  # the columns that hold them
  # Nothing is trained, so every row serves, and none can leak into another's prediction.
  test: 0
  val: 0
  cal: 0
  scale: linear
  encode_numbers: false

figures: false
wandb:
  mode: disabled
