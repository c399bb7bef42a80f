"""The networks that methods train. The class `Name` is in the module `name`, or as listed here."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    MLP="feedforward",
    ResFFN="feedforward",
    Identity="feedforward",
    ResNet18="resnet",
    WideResNet="resnet",
)
