_target_: uqbench.methods.Forest
name: forest
ood_score: entropy
trees: 100
leaf_size: 1  # examples per leaf, at least
column_share: 0.5  # of the inputs that each split may choose from
search_space:
  probabilities:
    leaf_size: {low: 1, high: 20, log: true}
    column_share: {low: 0.1, high: 1.0}
