defaults:
  - override /trainer@_global_.trainer: early_stopping

_target_: uqbench.data.Table
name: ""  # empty is the file's stem
path: ???
label: ???  # the column that holds the class
target: null  # in place of label: a column of numbers to predict
scale: auto  # of a target: linear or log; auto tries both on a skewed one, and val decides
header: auto  # false names the columns 0, 1, and so on
text: null  # a column of sentences, for backbone=text to read beside the other columns
images: null  # a column of image paths to train on, in place of the other columns
votes: []  # a column for each class that counts its raters; neither they nor their sum are inputs
drop: []  # columns to leave out of the inputs; they are still searched for groups and a time
# Columns to read as categories, whatever they look like. Codes are then text, so 250.10 is not 250.1.
# In pandas, read such a column with dtype=str.
categorical: []
numeric: []  # columns to read as measurements, even if they look like row numbers
group: auto  # rows that agree in this column stay in one split; auto finds units and copies
max_categories: 100  # per column; the rarest share one input
standardise: true
missing: [NA, N/A, NaN, "NULL", "#N/A", "?"]  # these cells count as empty
keep_case: false  # true tells the value a from A; false does so only where the rows differ
decimal: auto  # point or comma
encoding: auto
sheet: null  # of a workbook; null is the first that has the label column
encode_numbers: true  # mlp and resffn get a vector's numbers as their asinh and as bins
holdout: []  # classes that serve as OOD
holdout_column: null  # its top tenth, or its rarest common category, serves as OOD
faults: false  # two more OOD sets: the test rows with a wrong unit, and with their columns shuffled
time: auto  # test on the latest rows of this column; auto finds a time that the data move with
time_as_input: true  # with its hour, weekday and month; a later time counts as the last in training
# Test on these values of the group column. With fewer than ten other groups, val and cal are rows of
# the training groups.
test_groups: []
test_path: null  # test on this labelled file
test: 0.2  # unless test_groups or test_path gives the test set; bag and blend allow 0
val: 0.1
cal: 0.1
split_seed: 0
folds: null  # cross-validate, in place of one test split
fold: null  # run only this one of the folds, counted from 0
ood: {}
val_ood: {}
near: []  # the OOD sets that resemble these data; the rest are then far
shifted: {}  # further labelled test sets, as in +dataset.shifted.NAME=PATH
