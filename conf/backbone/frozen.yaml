_target_: uqbench.backbones.Frozen
name: frozen
encoders: [vit_small_patch14_dinov2.lvd142m]  # pretrained models of timm, whose features are joined
size: 224  # images keep their proportions, at the area of a square of this side; or one for each
middle_layers: false  # true adds a transformer's mean tokens from half and three quarters of its depth
padding: keep  # the bars around a photo of other proportions; stretch and crop enlarge it over them
standardised: false  # true for images that are standardised already, such as CIFAR's
precision: ${trainer.precision}  # of a run's features; auto is bf16 where the processor has it
