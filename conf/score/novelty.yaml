_target_: uqbench.posthoc.Novelty
name: novelty
normalise: auto  # keep only the features' direction; auto does so for images and frozen encoders
search_space:
  score:
    normalise: [false, true]
