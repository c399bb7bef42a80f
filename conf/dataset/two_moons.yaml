_target_: uqbench.data.TwoMoons
name: two_moons
noise: 0.1
train: 1000  # sizes, in points
val: 1000
cal: 500
test: 5000
far: 2000  # the OOD ring
split_seed: 0
ood: {}
val_ood: {}
near: []
