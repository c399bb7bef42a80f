_target_: uqbench.methods.FDBD
name: fdbd
ood_score: neg_boundary_distance
