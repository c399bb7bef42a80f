_target_: uqbench.backbones.MLP
name: mlp
depth: 2
width: auto  # 96 for under 5,000 vectors of up to 24 classes, and else 256
activation: relu  # relu, leaky_relu, elu, gelu or tanh
input_dropout: 0.15  # only on inputs that dataset.encode_numbers encodes; 0 for a target
