_target_: uqbench.backbones.WideResNet
name: wide_resnet
depth: 28
widen: 10
shortcut: conv  # or pool, DDU's variant
activation: relu
dropout: 0.0  # within each block
# As DDU's authors have it: slow BatchNorm statistics, shortcuts that take a block's raw input, and
# a Kaiming-initialised head.
as_in_ddu: false
