_target_: uqbench.methods.BatchEnsemble
name: batch_ensemble
ood_score: entropy
members: 4
spread: 0.5  # the standard deviation of each member's first scales, around 1
search_space:
  probabilities:
    spread: {low: 0.1, high: 1.0}
