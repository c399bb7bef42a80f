# The paper has evidence=relu error=squared kl_weight=1.
_target_: uqbench.methods.EDL
name: edl
ood_score: vacuity
evidence: exp  # softplus, relu or exp
error: expected_nll  # squared, expected_nll or nll
kl_weight: 0.1
annealing_epochs: 10
search_space:
  probabilities:
    kl_weight: {low: 0.001, high: 1.0, log: true}
    evidence: [exp, softplus]
