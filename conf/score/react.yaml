_target_: uqbench.posthoc.ReAct
name: react
quantile: 0.9  # of the training activations, at which they are clipped
search_space:
  score:
    quantile: {low: 0.7, high: 0.995}
