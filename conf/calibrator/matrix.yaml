_target_: uqbench.posthoc.Matrix
name: matrix
