_target_: uqbench.posthoc.Temperature
name: temperature
