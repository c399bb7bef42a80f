_target_: uqbench.posthoc.KNN
name: knn
k: 50
neighbours: examples  # or means: of small clusters, so that the model holds no example
normalise: auto  # scale the features to length 1; auto does so unless they are a table's columns
search_space:
  score:
    k: {low: 1, high: 100, log: true}
