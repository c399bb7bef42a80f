# What `uqbench choose` does unless the command says otherwise.
portfolios:  # method=, whose members are blended
  vectors: blend  # for tables, texts and frozen features
  other: blend_networks

# The rest is for --single.
trials: 6  # tune.trials
candidates:  # method=; those that do not apply to the data are left out
  probabilities: [softmax, temperature, laplace, hetnet, gvbll, ensemble, boosting, logistic]
  ood: [softmax, ddu, natpn, gvbll, laplace, knn, mahalanobis, vim, ensemble]
  deferral: [softmax, laplace, hetnet, gvbll, dropout, ensemble, boosting, logistic]
for_a_target:  # the same for regression
  probabilities: [gaussian, ensemble, laplace, natpn, vbll, quantile, boosting]
  ood: [gaussian, ddu, natpn, laplace, sngp, knn, mahalanobis, ensemble]
  deferral: [gaussian, ensemble, natpn, evidential, quantile, boosting]
