_target_: uqbench.posthoc.ViM
name: vim
principal_share: 0.5  # of the directions in which the features vary
search_space:
  score:
    principal_share: {low: 0.05, high: 0.9}
