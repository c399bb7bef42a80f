_target_: uqbench.methods.HetNet
name: hetnet
ood_score: entropy
rank: auto  # the number of classes, up to 6
efficient: false  # the parameter-efficient form
temperature: 1.0
train_samples: auto  # 100, or 32 with more than 64 classes
samples: 512
search_space:
  probabilities:
    temperature: {low: 0.3, high: 3.0, log: true}
    efficient: [false, true]
