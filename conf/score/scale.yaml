_target_: uqbench.posthoc.Scale
name: scale
quantile: 0.85  # of an input's activations, above which they count as its largest
search_space:
  score:
    quantile: {low: 0.65, high: 0.95}
