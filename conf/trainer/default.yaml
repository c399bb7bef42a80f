# auto is 8, or as many as small data needs for 600 steps. best stops once the validation NLL has not
# improved for about 300 steps or 20 epochs, within ten times as many, and keeps the best epoch.
epochs: auto
batch_size: 256
optimizer: adamw  # adamw, adam, sgd, or muon: the encoder's matrices turn at ten times the rate
lr: 0.003  # the peak
schedule: one_cycle  # one_cycle, cosine, linear, steps (a tenth at 3/7 and at 5/7) or constant
momentum: 0.9  # for Adam, its first beta
weight_decay: 0.01
encoder_decay: 0.0  # with adamw, further decay of the encoder's matrices, unless they are pretrained
average: 0.0  # validate and keep a moving average of the weights, with this decay per step
alternate_flips: false  # where the data set flips images, flip each in every other epoch
clip_norm: null
patience: null  # stop after this many epochs with no better validation NLL, and keep the best
stop_at_accuracy: null  # stop once an epoch's training accuracy reaches this
max_steps: null
checkpoint_seconds: 30
# Of the encoder in training: float32, or bf16, which auto takes where it is faster. Wide convolutions
# also encode the training set in it. Predictions, heads, densities and curvature keep full precision.
precision: auto
compile: false  # torch.compile the encoder during training
search_space:
  probabilities:
    lr: {low: 0.0003, high: 0.01, log: true}
    weight_decay: {low: 0.0001, high: 0.3, log: true}
