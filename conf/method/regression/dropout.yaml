_target_: uqbench.methods.regression.Dropout
name: dropout
ood_score: epistemic
rate: 0.05
samples: 30
search_space:
  probabilities:
    rate: {low: 0.005, high: 0.3, log: true}
