_target_: uqbench.methods.KNN
name: knn
ood_score: knn_distance
k: 50
neighbours: examples  # or means: of small clusters, so that the model holds no example
search_space:
  score:
    k: {low: 1, high: 100, log: true}
