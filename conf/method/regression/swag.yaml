_target_: uqbench.methods.regression.SWAG
name: swag
ood_score: epistemic
epochs: 8  # of SGD after the usual training, one snapshot each
lr: 0.01  # constant, with gradients clipped at 1 unless trainer.clip_norm is set
rank: 20
samples: 20
search_space:
  probabilities:
    lr: {low: 0.0003, high: 0.03, log: true}
