_target_: uqbench.methods.regression.SNGP
name: sngp
ood_score: epistemic
coefficient: 6.0  # the spectral bound
random_features: 1024
length_scale: 1.0  # times the square root of the number of features
ridge: 1.0  # the prior's precision
search_space:
  probabilities:
    length_scale: {low: 0.3, high: 3.0, log: true}
    ridge: {low: 0.1, high: 10.0, log: true}
