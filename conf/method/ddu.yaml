_target_: uqbench.methods.DDU
name: ddu
ood_score: neg_log_density
coefficient: 3.0  # the spectral bound; null for none
bound_batch_norm: false  # bound BatchNorm too, which otherwise undoes the bound on the layer before
# true scales the features to length 1, and auto does so for images and not for vectors. faint is
# like auto, but where the encoder is trained on images it lengthens only the shortest tenth,
# since a faint image would otherwise pass for familiar.
normalise: faint
shrinkage: auto  # each covariance's share that is made spherical; auto is Ledoit and Wolf's
jitter: 1.0e-6  # the first to try, as a share of the mean variance
class_priors: true  # weight each Gaussian by its class's frequency
temperature: false  # scale the logits on the validation split
search_space:
  probabilities:
    coefficient: {low: 1.0, high: 6.0, log: true}
    temperature: [false, true]
  score:
    normalise: [false, true]
    shrinkage: {low: 0.001, high: 0.9, log: true}
