_target_: uqbench.backbones.Pretrained
name: resnet18.a1_in1k  # any pretrained model of timm
frozen: true  # false fine-tunes it
size: null  # the side that images are resized to; null is the model's own
crop: false  # true keeps only the centre, by the share that the model was evaluated with
standardised: false  # true for images that are standardised already, such as CIFAR's
weights: null  # the model's file, in place of a download
