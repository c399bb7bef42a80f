_target_: uqbench.posthoc.GEN
name: gen
gamma: 0.1
classes: 100  # how many of the likeliest count
search_space:
  score:
    gamma: {low: 0.01, high: 0.9, log: true}
