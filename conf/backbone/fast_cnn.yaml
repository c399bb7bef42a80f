# For small images, with trainer=fast.
_target_: uqbench.backbones.FastCNN
name: fast_cnn
widths: [48, 128, 192]  # the channels of each stage, which halves the sides
activation: gelu
