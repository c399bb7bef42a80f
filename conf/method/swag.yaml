_target_: uqbench.methods.SWAG
name: swag
ood_score: entropy
epochs: 8  # of SGD after the usual training, one snapshot each
# The rate is constant, and gradients are clipped, at 1 unless trainer.clip_norm is set. auto is 0.2,
# or 0.02 after trainer.epochs=best.
lr: auto
rank: 20
samples: 20
search_space:
  probabilities:
    lr: {low: 0.003, high: 0.3, log: true}
