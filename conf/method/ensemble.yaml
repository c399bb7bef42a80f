defaults:
  - /method@base: softmax  # choose another with method.base=NAME; its options are under method.base
  - _self_

_target_: uqbench.methods.Ensemble
name: ensemble
ood_score: entropy
members: 5
# The members are the networks of this seed and the next ones, which a sweep over seeds has anyway.
# Such a sweep makes one ensemble of each `members` seeds, so that no two share a network.
consecutive_seeds: false
