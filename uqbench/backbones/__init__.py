"""Backbones. The class `Name` lives in the module `name`, unless it is listed here."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(__name__, ResNet18="resnet", WideResNet="resnet")
