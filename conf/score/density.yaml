_target_: uqbench.posthoc.Density
name: density
# true scales the features to length 1, and auto does so for images and not for vectors. faint is
# like auto, but where the encoder is trained on images it lengthens only the shortest tenth,
# since a faint image would otherwise pass for familiar.
normalise: faint
shrinkage: auto  # each covariance's share that is made spherical; auto is Ledoit and Wolf's
jitter: 1.0e-6  # the first to try, as a share of the mean variance
class_priors: true  # weight each Gaussian by its class's frequency
search_space:
  score:
    normalise: [false, true]
    shrinkage: {low: 0.001, high: 0.9, log: true}
