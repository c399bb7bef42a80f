_target_: uqbench.posthoc.KNN
name: knn
k: 50
normalise: auto  # scale the features to length 1; auto does so unless they are a table's columns
search_space:
  score:
    k: {low: 1, high: 100, log: true}
