_target_: uqbench.posthoc.FDBD
name: fdbd
