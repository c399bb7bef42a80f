_target_: uqbench.methods.GP
name: gp
ood_score: gp_variance
steps: 30  # on the marginal likelihood, which fit the length scales
inducing: 1500  # at most; with no more training rows its mean is exact, and with 400 its variance
inducing_points: rows  # or blurred: noisy means of five neighbours, so that the model holds no row
search_space:
  probabilities:
    steps: {low: 10, high: 100, log: true}
