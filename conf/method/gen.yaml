_target_: uqbench.methods.GEN
name: gen
ood_score: generalised_entropy
gamma: 0.1
classes: 100  # how many of the likeliest count
search_space:
  score:
    gamma: {low: 0.01, high: 0.9, log: true}
