_target_: uqbench.methods.KNN
name: knn
ood_score: knn_distance
k: 50
search_space:
  score:
    k: {low: 1, high: 100, log: true}
