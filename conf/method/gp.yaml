_target_: uqbench.methods.GP
name: gp
ood_score: gp_variance
steps: 40  # on the marginal likelihood, which fit the length scales
inducing: 2000  # at most; with no more training rows than this, its mean is exact
