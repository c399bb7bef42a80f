_target_: uqbench.methods.regression.Gaussian
name: gaussian
ood_score: spread
error_score: spread
beta: 0.5  # 0 is the plain NLL, and 1 gives the mean the gradient of a squared error
search_space:
  probabilities:
    beta: [0.0, 0.5, 1.0]
