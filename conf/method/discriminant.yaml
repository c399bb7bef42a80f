_target_: uqbench.methods.Discriminant
name: discriminant
ood_score: entropy
pooling: 0.3  # in each class, the pooled covariance counts as so many examples for each input
least_rows: 1  # a class with fewer gets the mean of all rows, since its own would give them away
search_space:
  probabilities:
    pooling: {low: 0.1, high: 100.0, log: true}
