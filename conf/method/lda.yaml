_target_: uqbench.methods.LDA
name: lda
ood_score: entropy
