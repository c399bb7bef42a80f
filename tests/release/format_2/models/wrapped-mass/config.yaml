method:
  error_score: spread
  _target_: uqbench.methods.Wrapped
  name: pipeline
  ood_score: unfamiliarity
  bins: 15
seed: 0
evaluate: test
shift: false
metrics:
  costs:
    missed: null
    false_alarm: null
    review: null
    matrix: null
  bins: 15
  alpha: 0.1
  conformal: auto
  empty_sets: auto
  max_error: null
  by: []
  positive: null
  risk: 0.01
  false_alarm_rate: 0.05
tune:
  trials: 0
  metric: auto
active:
  budget: null
  step: 10
  start: 20
  score: null
margins:
  accuracy: 0.005
  nll: 0.01
  brier: 0.005
  ece: 0.01
  aurc: 0.001
  auroc: 0.01
  other: 0.01
  relative: 0.02
output_dir: scratch
data_dir: null
device: auto
workers: auto
threads: null
force: false
figures: false
examples: auto
figure_grid: 120
report: false
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  tags: []
backbone:
  _target_: uqbench.backbones.MLP
  name: mlp
  depth: 2
  width: 256
  activation: relu
  input_dropout: 0.0
trainer:
  epochs: best
  batch_size: auto
  optimizer: adamw
  lr: 0.002
  schedule: constant
  momentum: 0.9
  weight_decay: 0.01
  encoder_decay: 0.5
  average: 0.99
  clip_norm: null
  patience: null
  stop_at_accuracy: null
  max_steps: null
  checkpoint_seconds: 30
  precision: auto
  compile: false
  search_space:
    probabilities:
      lr:
        low: 0.0003
        high: 0.01
        log: true
      weight_decay: null
      encoder_decay:
        low: 0.02
        high: 5.0
        log: true
  patient_steps: 1500
dataset:
  _target_: uqbench.data.Predictions
  name: wrapped
  path: the DataFrame
  label: null
  target: mass
  scale: linear
  header: auto
  text: null
  images: null
  drop: []
  categorical: []
  numeric: []
  group: null
  max_categories: 100
  standardise: true
  missing:
  - NA
  - N/A
  - NaN
  - 'NULL'
  - '#N/A'
  - '?'
  keep_case: false
  decimal: auto
  encoding: auto
  sheet: null
  encode_numbers: false
  holdout: []
  holdout_column: null
  faults: false
  time: null
  time_as_input: true
  test_groups: []
  test_path: null
  test: 0
  val: 0
  cal: 0
  split_seed: 0
  folds: null
  fold: null
  ood: {}
  val_ood: {}
  shifted: {}
  classes: []
  predictions:
  - '(prediction 0)'
