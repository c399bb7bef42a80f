_target_: uqbench.methods.regression.Evidential
name: evidential
ood_score: epistemic
error_score: spread
weight: 0.01  # of the penalty on evidence for wrong answers
search_space:
  probabilities:
    weight: {low: 0.0001, high: 0.3, log: true}
