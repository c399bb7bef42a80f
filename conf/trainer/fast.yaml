# A short, steep schedule for backbone=fast_cnn, after Jordan (2024).
defaults:
  - default
  - _self_

epochs: 10
optimizer: muon
lr: 0.01
schedule: linear
alternate_flips: true
search_space:
  probabilities:
    lr: {low: 0.003, high: 0.03, log: true}
