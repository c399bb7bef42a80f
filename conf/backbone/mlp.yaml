_target_: uqbench.backbones.MLP
name: mlp
depth: 2
width: 256  # 96 would be quicker on small tables, but costs G-VBLL 5 to 7 points of AUROC
activation: relu  # relu, leaky_relu, elu, gelu or tanh
input_dropout: 0.15  # only on inputs that dataset.encode_numbers encodes; 0 for a target
