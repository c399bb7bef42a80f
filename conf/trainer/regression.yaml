# It takes the place of early_stopping for a numeric target, whose NLL goes on falling for longer.
defaults:
  - early_stopping
  - _self_

batch_size: auto  # from 32 to 256, for about 25 steps an epoch
patient_steps: 1500  # in place of the 300 that epochs=best waits for, and for up to 100 epochs
