_target_: uqbench.methods.DUQ
name: duq
ood_score: neg_log_kernel
embedding: 32  # smaller than the paper's
length_scale: 0.1
momentum: 0.99  # of the centroids
gradient_penalty: 0.05
search_space:
  probabilities:
    length_scale: {low: 0.05, high: 1.0, log: true}
    gradient_penalty: {low: 0.005, high: 0.5, log: true}
