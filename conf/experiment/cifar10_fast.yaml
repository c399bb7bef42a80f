# @package _global_
# The core five and the leading scores on CIFAR-10, trained from scratch in minutes. Our options
# were chosen on the validation split. It serves for dataset=cifar100 too.
defaults:
  - override /backbone: fast_cnn
  - override /trainer: fast
  - override /dataset: cifar10

report: true
figures: false
dataset:
  crop_padding: 2
  tiny_imagenet: true
for_method:
  ensemble: {members: 3, consecutive_seeds: true}  # the networks of softmax's three seeds
  softmax: {ood_score: one_minus_max_prob}  # as in OpenOOD
  ddu: {bound_batch_norm: true, normalise: true}
  gvbll: {ood_score: entropy}  # its density takes the short features of odd images for typical

published:
  source: OpenOOD's leaderboard, for a ResNet-18 after 100 epochs
  figures:
    cifar10:
      softmax: {accuracy: 0.9506, auroc_near: 0.8803}
      knn: {auroc_near: 0.9064}
      mahalanobis: {auroc_near: 0.8420}
      vim: {auroc_near: 0.8868}
      fdbd: {auroc_near: 0.9042}
      gen: {auroc_near: 0.8820}
    cifar100:
      softmax: {accuracy: 0.7725, auroc_near: 0.8027}
      knn: {auroc_near: 0.8018}
      mahalanobis: {auroc_near: 0.5869}
      vim: {auroc_near: 0.7498}
      fdbd: {auroc_near: 0.8126}
      gen: {auroc_near: 0.8131}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: softmax,ddu,gvbll,hetnet,natpn,laplace,knn,mahalanobis,vim,fdbd,gen,ensemble
      seed: 0,1,2
