defaults:
  - /method@base: gaussian  # choose another with method.base=NAME
  - _self_

_target_: uqbench.methods.regression.Ensemble
name: ensemble
ood_score: epistemic
members: 5
mixture: true  # false gives one Gaussian of the same mean and variance, as the paper scores it
