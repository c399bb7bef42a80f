_target_: uqbench.methods.Boosting
name: boosting
ood_score: entropy
rounds: 1000  # at most; it stops early on the validation split, or at 100 without one
lr: 0.05
leaves: 24  # per tree, at most
leaf_size: 10  # examples per leaf, at least
l2: 0.5  # shrinks the leaves' values
column_share: 0.3  # of the inputs that each split may choose from
search_space:
  probabilities:
    lr: {low: 0.02, high: 0.3, log: true}
    leaves: {low: 4, high: 64, log: true}
    leaf_size: {low: 5, high: 100, log: true}
    l2: {low: 0.01, high: 30.0, log: true}
    column_share: {low: 0.2, high: 1.0}
