"""The data sets, each under the short name that stored configs give it."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    AmbiguousMNIST="builtin.mnist",
    Arrays="user.arrays",
    CIFAR10="builtin.cifar",
    CIFAR100="builtin.cifar",
    CLINC150="builtin.clinc",
    Digits="builtin.digits",
    FashionMNIST="builtin.mnist",
    ImageFolder="user.image_folder",
    MNIST="builtin.mnist",
    NoisyMoons="builtin.moons",
    Predictions="user.predictions",
    PublicPhotos="builtin.sampled",
    PublicTable="builtin.public_table",
    PublicTexts="builtin.sampled",
    Segment="builtin.segment",
    Sine="builtin.sine",
    Table="user.table.dataset",
    TwoMoons="builtin.moons",
    UCI="builtin.uci",
)
