# @package _global_
defaults:
  - override /backbone: resnet18

dataset:
  _target_: uqbench.data.CIFAR10
  name: cifar10
  labels: clean  # of train, val and cal; aggregate and worst are CIFAR-10N's, 9% and 40% wrong
  crop_padding: 4
  flip: true
  deviations: null  # to divide each colour by, from 0 to 1; null takes the training images' own
  val: 0.05  # shares of the official training set
  cal: 0.05
  limit: null  # use only this many of its images
  split_seed: 0
  download: true
  tiny_imagenet: false  # as a second near OOD set; its download has 248 MB
  skip_ood: []  # OOD sets to leave out, and so not to download
  ood: {}
  val_ood: {}
  near: []
