_target_: uqbench.methods.regression.Quantile
name: quantile
ood_score: spread
error_score: spread
