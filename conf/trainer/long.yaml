# The schedule of the DDU paper.
defaults:
  - default
  - _self_

epochs: 350
batch_size: 128
optimizer: sgd
lr: 0.1
schedule: steps
weight_decay: 0.0005
search_space:
  probabilities:
    lr: {low: 0.02, high: 0.3, log: true}
    weight_decay: {low: 0.0001, high: 0.002, log: true}
