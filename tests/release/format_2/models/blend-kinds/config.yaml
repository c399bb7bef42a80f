method:
  error_score: one_minus_max_prob
  members:
    logistic:
      _target_: uqbench.methods.Logistic
      name: logistic
      ood_score: entropy
      c: auto
      search_space:
        probabilities:
          c:
            low: 0.001
            high: 100.0
            log: true
    discriminant:
      _target_: uqbench.methods.Discriminant
      name: discriminant
      ood_score: entropy
      pooling: 0.3
      search_space:
        probabilities:
          pooling:
            low: 0.1
            high: 100.0
            log: true
    shallow_boosting:
      _target_: uqbench.methods.Boosting
      name: boosting
      ood_score: entropy
      rounds: 1000
      lr: 0.1
      leaves: 6
      leaf_size: 5
      l2: 1.0
      column_share: 0.3
      search_space:
        probabilities:
          lr:
            low: 0.02
            high: 0.3
            log: true
          leaves:
            low: 4
            high: 64
            log: true
          leaf_size:
            low: 5
            high: 100
            log: true
          l2:
            low: 0.01
            high: 30.0
            log: true
          column_share:
            low: 0.2
            high: 1.0
    forest:
      _target_: uqbench.methods.Forest
      name: forest
      ood_score: entropy
      trees: 100
      leaf_size: 1
      column_share: 0.5
      search_space:
        probabilities:
          leaf_size:
            low: 1
            high: 20
            log: true
          column_share:
            low: 0.1
            high: 1.0
    boosting:
      _target_: uqbench.methods.Boosting
      name: boosting
      ood_score: entropy
      rounds: 1000
      lr: 0.05
      leaves: 24
      leaf_size: 10
      l2: 0.5
      column_share: 0.3
      search_space:
        probabilities:
          lr:
            low: 0.02
            high: 0.3
            log: true
          leaves:
            low: 4
            high: 64
            log: true
          leaf_size:
            low: 5
            high: 100
            log: true
          l2:
            low: 0.01
            high: 30.0
            log: true
          column_share:
            low: 0.2
            high: 1.0
    binned_network:
      _target_: uqbench.methods.TableNetwork
      name: table_network
      ood_score: entropy
      depth: 2
      width: 96
      bins: 16
      dropout: 0.15
      lr: 0.002
      weight_decay: 0.05
      steps: 2400
      search_space:
        probabilities:
          lr:
            low: 0.001
            high: 0.01
            log: true
          dropout:
            low: 0.0
            high: 0.4
          bins:
          - 0
          - 16
    gp:
      _target_: uqbench.methods.GP
      name: gp
      ood_score: gp_variance
      steps: 30
      inducing: 1500
      search_space:
        probabilities:
          steps:
            low: 10
            high: 100
            log: true
    table_network:
      _target_: uqbench.methods.TableNetwork
      name: table_network
      ood_score: entropy
      depth: 3
      width: 96
      bins: 0
      dropout: 0.0
      lr: 0.004
      weight_decay: 0.05
      steps: 2400
      search_space:
        probabilities:
          lr:
            low: 0.001
            high: 0.01
            log: true
          dropout:
            low: 0.0
            high: 0.4
          bins:
          - 0
          - 16
  _target_: uqbench.methods.Blend
  name: blend
  ood_score: unfamiliarity
  refit:
  - logistic
  - discriminant
  - forest
  - boosting
  - shallow_boosting
  - gp
  widest:
    discriminant: 2500
    shallow_boosting: 10000
    forest: 10000
    boosting: 10000
  folds: 2
  steps: 30
seed: 0
evaluate: test
shift: false
metrics:
  bins: 15
  alpha: 0.1
  conformal: auto
  empty_sets: auto
  max_error: null
  by: []
  costs:
    missed: null
    false_alarm: null
    review: null
    matrix: null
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
workers: 1
threads: 1
force: false
figures: false
examples: auto
figure_grid: 120
report: false
wandb:
  mode: auto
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
  input_dropout: 0.15
trainer:
  epochs: best
  batch_size: 256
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
dataset:
  _target_: uqbench.data.Table
  name: kinds
  path: birds.csv
  label: kind
  target: null
  scale: auto
  header: auto
  text: null
  images: null
  drop:
  - note
  - seen
  - nest
  categorical: []
  numeric: []
  group: auto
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
  encode_numbers: true
  holdout: []
  holdout_column: null
  faults: false
  time: auto
  time_as_input: true
  test_groups: []
  test_path: null
  test: 0.2
  val: 0.1
  cal: 0.1
  split_seed: 0
  folds: null
  fold: null
  ood: {}
  val_ood: {}
  shifted: {}
