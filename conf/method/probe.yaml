_target_: uqbench.methods.Probe
name: probe
ood_score: entropy
