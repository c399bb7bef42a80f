_target_: uqbench.methods.DDU
name: ddu
ood_score: neg_log_density
coefficient: 3.0  # the spectral bound; null for none
normalise: auto  # scale the features to length 1; auto does so for images, and not for vectors
shrinkage: auto  # each covariance's share that is made spherical; auto is Ledoit and Wolf's
jitter: 1.0e-6  # the first to try, as a share of the mean variance
temperature: false  # scale the logits on the validation split
search_space:
  probabilities:
    coefficient: {low: 1.0, high: 6.0, log: true}
    temperature: [false, true]
  score:
    normalise: [false, true]
    shrinkage: {low: 0.001, high: 0.9, log: true}
