_target_: uqbench.methods.IVON
name: ivon
ood_score: entropy
lr: 0.2  # in place of trainer.lr, on the same schedule
first_hessian: 0.5  # with the training size and sharpness, it sets the weights' first noise
hessian_momentum: 0.9999
decay: 1.0e-4  # the prior's precision per example
sharpness: 10.0  # times the training size; 1 is the Bayesian posterior
samples: 20
search_space:
  probabilities:
    lr: {low: 0.03, high: 0.5, log: true}
    sharpness: {low: 1.0, high: 100.0, log: true}
    decay: {low: 1.0e-5, high: 0.01, log: true}
