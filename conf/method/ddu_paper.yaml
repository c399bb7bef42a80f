# Mukhoti et al. (2023), as in the authors' code. Their backbone is backbone=wide_resnet.
_target_: uqbench.methods.DDU
name: ddu_paper
ood_score: neg_log_density
coefficient: 3.0
normalise: false
shrinkage: 0.0
jitter: 0.0  # it grows only until the covariances factorise
class_priors: false
temperature: true
search_space:
  probabilities:
    coefficient: {low: 1.0, high: 6.0, log: true}
