# Charpentier et al. (2022), as in the authors' code.
_target_: uqbench.methods.NatPN
name: natpn_paper
ood_score: neg_log_density
encoder: joint
flow: radial
flow_layers: 8
latent: 16
batch_norm: false
budget: normal
prior: 1.0
entropy_weight: 1.0e-5
warm_up: 0.375  # three epochs of the usual eight
joint: 1.0
fine_tune: 1.0
lr_factor: 1.0
search_space:
  probabilities:
    latent: [4, 16, 64]
    flow_layers: [8, 16]
