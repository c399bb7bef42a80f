# @package _global_
# The core five on frozen sentence embeddings, with requests that are out of scope as OOD.
defaults:
  - override /dataset: clinc150

report: true
figures: false
for_method:  # chosen on the validation split
  ddu: {shrinkage: 0.9}
  gvbll: {noise: 4.0}
  natpn: {ood_score: dirichlet_entropy}

published:
  source: uncertainty-baselines, for a fine-tuned BERT-base with SNGP
  figures:
    clinc150:
      any: {accuracy: 0.969, auroc_out_of_scope: 0.969}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: ddu,natpn,gvbll,hetnet,laplace
