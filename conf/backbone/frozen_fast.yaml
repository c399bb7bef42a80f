# The frozen encoder on smaller images, at a quarter of the cost.
defaults:
  - frozen
  - _self_

name: frozen_fast
size: 112
