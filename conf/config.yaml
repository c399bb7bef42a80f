defaults:
  - _self_
  - method: ddu
  - score: null  # an OOD score, fitted to the method's features
  - calibrator: null  # fitted to the method's output
  - backbone: mlp  # a data set may name another
  - trainer: default
  - dataset: digits
  - experiment: null
  - override hydra/help: uqbench
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

method:
  error_score: one_minus_max_prob  # ranks errors, for abstention; a method's file may name another

seed: 0
evaluate: test  # val scores the validation split and never touches a test set
shift: false  # also evaluate on corrupted inputs
metrics:
  bins: 15  # of ECE
  alpha: 0.1  # conformal sets miss the label at most this often
  conformal: auto  # for each class, with rare ones pooled; per_class pools none; marginal, all
  empty_sets: auto  # false puts the likeliest class into a set that would be empty, as auto sets do
  max_error: null  # defer so many cases that, with 95% confidence, the rest err at most this often
  by: []  # columns whose groups get their own figures, and their own sets or intervals
  costs:  # of a case; with them, a model gives the decision of least expected cost
    missed: null  # a positive that is taken for a negative
    false_alarm: null
    review: null  # by a person, who is always right
    matrix: null  # for more classes: a row for each true one, and a column for each decision
  positive: null  # the class that can be missed; null is the rarer one
  risk: 0.01  # of coverage_at_risk
  false_alarm_rate: 0.05  # of the saved model's OOD flag
metric: {}  # metric=A,B adds your own, from metric/A.yaml and metric/B.yaml in --config-dir
tune:
  trials: 0  # for each method, over the search_space in its file; as many go to the trainer
  metric: auto  # nll, and auroc for options that shape only a score
active:  # learning from few labels, which the model picks itself; always beside random picks
  budget: null  # the number of labels to end with
  step: 10  # picked in each round
  start: 20  # in the first round, with at least two of each class
  score: herding  # or margin, badge, random, or a score of the method, whose highest are picked
margins:  # a row is tied with the best if its gap is shown to be smaller than this
  accuracy: 0.005
  nll: 0.01
  brier: 0.005
  ece: 0.01
  aurc: 0.001
  auroc: 0.01
  other: 0.01
  relative: 0.02  # for metrics in a target's units, as a share of the best

output_dir: outputs
data_dir: ${oc.env:UQBENCH_DATA,null}  # null is the user's cache folder
device: auto
workers: auto  # a sweep's jobs at once: one for each core, or for each GPU; 1 is one process
threads: null  # null is all cores, or a parallel job's share of them
force: false  # redo finished runs, and retrain
figures: true
examples: auto  # figures and reports show examples of built-in data, and of your own only if true
figure_grid: 120  # points per side in the maps of 2-D data
report: false  # end by writing the HTML report
wandb:  # what is left empty follows W&B's own settings and variables
  mode: auto  # online, offline or disabled; auto logs offline unless you are logged in
  project: null  # uqbench, unless W&B's settings name one
  entity: null
  group: null  # null groups the jobs of a sweep
  tags: []

hydra:
  output_subdir: null
  sweep:
    subdir: .
