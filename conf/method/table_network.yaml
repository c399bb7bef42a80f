_target_: uqbench.methods.TableNetwork
name: table_network
ood_score: entropy
depth: 3
width: 96
bins: 0  # for each number, beside the number itself
dropout: 0.0
lr: 0.004
weight_decay: 0.05
steps: 2400  # at most; it stops early on the validation split
search_space:
  probabilities:
    lr: {low: 0.001, high: 0.01, log: true}
    dropout: {low: 0.0, high: 0.4}
    bins: [0, 16]
