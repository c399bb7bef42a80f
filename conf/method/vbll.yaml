_target_: uqbench.methods.VBLL
name: vbll
ood_score: entropy
prior:
  scale: 1.0
  wishart_scale: 1.0
  dof: 1.0
covariance: diagonal  # or dense
start: narrow  # or random, the authors' initialisation
samples: 128
search_space:
  probabilities:
    prior.scale: {low: 0.1, high: 10.0, log: true}
    prior.wishart_scale: {low: 0.1, high: 10.0, log: true}
