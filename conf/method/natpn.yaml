_target_: uqbench.methods.NatPN
name: natpn
ood_score: neg_log_density
encoder: frozen  # the plain network's; or joint, trained from scratch with the flow
# With a frozen encoder, the class shares start as the plain network's, since a fresh head overfits
# small data.
keep_head: true
flow: maf  # or radial; the authors' maf also has batch normalisation, and bounds its scale otherwise
flow_layers: 4
latent: auto  # 64, or 128 with more than 64 classes
batch_norm: true  # on the latent
normalise: auto  # scale the features to length 1; auto does so for images, and not for vectors
# Added to the latent while the flow is fitted, so that it cannot learn it by heart. auto is the
# training size to the power -0.2, as for a kernel's bandwidth, and 0.4 times that unless the
# features are normalised.
noise: auto
budget: normal  # constant, exp_half, exp or normal, which is (4 pi)^(latent / 2)
prior: 1.0  # each class's alpha in the Dirichlet prior
entropy_weight: 1.0e-5
warm_up: 0.375  # the phases' lengths, as multiples of trainer.epochs
joint: 0.125
fine_tune: 0.25
lr_factor: 3.0  # times trainer.lr, in these phases
max_lr: 0.01  # beyond about this rate, the flow diverges
search_space:
  probabilities:
    budget: [normal, exp, exp_half]
    prior: {low: 0.1, high: 3.0, log: true}
  score:
    normalise: [false, true]
    noise: {low: 0.02, high: 0.5, log: true}
    latent: [16, 32, 64]
