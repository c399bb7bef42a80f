# For data of unknown size and noise. It is the default for tables, arrays and image folders.
defaults:
  - default
  - _self_

epochs: best
lr: 0.002
schedule: constant  # the average takes the place of a falling rate
encoder_decay: 0.5
average: 0.99
search_space:
  probabilities:
    weight_decay: null  # encoder_decay takes its place
    encoder_decay: {low: 0.02, high: 5.0, log: true}
