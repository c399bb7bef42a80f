_target_: uqbench.methods.SNGP
name: sngp
ood_score: dempster_shafer
coefficient: 6.0  # the spectral bound
random_features: 1024
length_scale: 1.0  # times the square root of the number of features
ridge: 1.0
mean_field: 0.3927  # pi / 8
search_space:
  probabilities:
    length_scale: {low: 0.3, high: 3.0, log: true}
    ridge: {low: 0.1, high: 10.0, log: true}
    mean_field: {low: 0.05, high: 10.0, log: true}
