# The portfolio for classes of images behind frozen encoders.
defaults:
  - /method@members.probe: probe
  - /method@members.lda: lda
  - _self_

_target_: uqbench.methods.Blend
name: blend_features
ood_score: novelty
novelty: true  # adds that score, whichever members are kept
refit: [probe, lda]
widest: {}
folds: auto
steps: 30
