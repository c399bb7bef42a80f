_target_: uqbench.backbones.Custom
name: custom
network: ???  # MODULE.NAME of a class or function that gives an nn.Module
args: {}  # its keyword arguments
weights: null  # a state dict; with it, the network counts as trained
mean: null  # the network gets (input - mean) / std, with one value or one per channel
std: null
finetune: false  # true trains on from those weights
checkpoint: ${.weights}  # what their runs and rows are known by
