_target_: uqbench.methods.PostNet
name: postnet
ood_score: neg_log_density
latent: 6
flow_layers: 6
entropy_weight: 1.0e-5
search_space:
  probabilities:
    latent: {low: 2, high: 10}
    entropy_weight: {low: 1.0e-6, high: 0.01, log: true}
