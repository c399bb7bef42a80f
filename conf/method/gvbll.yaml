_target_: uqbench.methods.GVBLL
name: gvbll
ood_score: neg_log_density
prior:
  scale: 1.0
  wishart_scale: 1.0
  dof: 1.0
class_priors: true
start: narrow  # or random, the authors' initialisation, which needs many more steps
# The initial standard deviation of the features around their class mean. auto is 0.3, or 1 with
# trainer.epochs=best, 2 with no encoder, and 4 behind a frozen one.
noise: auto
search_space:
  probabilities:
    noise: {low: 0.1, high: 3.0, log: true}
    prior.scale: {low: 0.1, high: 10.0, log: true}
    prior.wishart_scale: {low: 0.1, high: 10.0, log: true}
