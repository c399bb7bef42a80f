# What uqbench wrap fits to a table of another model's predictions.
_target_: uqbench.methods.Wrapped
name: wrapped
ood_score: unfamiliarity
bins: ${metrics.bins}
