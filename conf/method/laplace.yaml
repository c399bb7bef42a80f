_target_: uqbench.methods.Laplace
name: laplace
ood_score: logit_variance
normalise: auto  # that variance relative to the top logit; auto does so for images and texts
weights: last_layer  # last_layer, all or subnetwork
structure: kron  # full, kron or diag
subnetwork_size: 500
subnetwork_by: magnitude  # or variance, which favours dead units
prior_precision: val_nll  # val_nll, marglik or a number
# glm linearises the network. nn samples whole networks, with link mc, and beyond the last layer
# marglik is too weak a prior for it.
predictive: glm
link: probit  # probit, mc or bridge
centred: true  # probit ignores the variance that all logits share
samples: 128
search_space:
  probabilities:
    structure: [kron, diag]
    prior_precision: [val_nll, marglik]
    link: [probit, mc]
  score:
    ood_score: [logit_variance, entropy]
    normalise: [false, true]
