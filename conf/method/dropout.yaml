_target_: uqbench.methods.Dropout
name: dropout
ood_score: entropy
rate: 0.2
samples: 30
search_space:
  probabilities:
    rate: {low: 0.05, high: 0.5}
