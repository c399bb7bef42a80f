_target_: uqbench.backbones.ResFFN
name: resffn
depth: 4
width: 256
activation: relu
input_dropout: 0.15  # only on inputs that dataset.encode_numbers encodes; 0 for a target
