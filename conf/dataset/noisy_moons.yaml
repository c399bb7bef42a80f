_target_: uqbench.data.NoisyMoons
name: noisy_moons
noise: 0.05  # at the inner tips
noise_growth: 0.4  # added by the outer tips
train: 1000  # sizes, in points
val: 1000
cal: 500
test: 5000
far: 2000  # the OOD ring
split_seed: 0
ood: {}
val_ood: {}
near: []
