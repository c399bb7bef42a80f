_target_: uqbench.methods.Mahalanobis
name: mahalanobis
ood_score: mahalanobis
relative: false  # true subtracts the distance under one Gaussian of all classes (Ren et al., 2021)
normalise: auto  # scale the features to length 1; auto does so for images, and not for vectors
shrinkage: auto  # each covariance's share that is made spherical; auto is Ledoit and Wolf's
jitter: 1.0e-6  # the first to try, as a share of the mean variance
search_space:
  score:
    relative: [false, true]
    normalise: [false, true]
    shrinkage: {low: 0.001, high: 0.9, log: true}
