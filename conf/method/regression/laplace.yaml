_target_: uqbench.methods.regression.Laplace
name: laplace
ood_score: epistemic
prior_precision: marglik  # marglik, val_nll or a number
search_space:
  probabilities:
    prior_precision: [marglik, val_nll]
