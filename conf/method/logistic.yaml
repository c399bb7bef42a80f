_target_: uqbench.methods.Logistic
name: logistic
ood_score: entropy
c: auto  # the prior's variance, as scikit-learn's C; auto chooses it on the validation split
search_space:
  probabilities:
    c: {low: 0.001, high: 100.0, log: true}
