_target_: uqbench.methods.regression.VBLL
name: vbll
ood_score: epistemic
prior:
  scale: 1.0
  wishart_scale: 0.01
  dof: 1.0
covariance: diagonal  # or dense
search_space:
  probabilities:
    prior.scale: {low: 0.1, high: 10.0, log: true}
    covariance: [diagonal, dense]
