"""The methods, one to a module. The class `TwoWords` lives in `twowords` or `two_words`.

The core methods in `__all__` are public, as are their stages. A subclass can name a stage of its
own as its `stage_type`, which is then filled from the method's options of the same names.
"""

from typing import TYPE_CHECKING

from uqbench.system.exports import lazy_exports

__all__ = [
    "DDU",
    "GVBLL",
    "GenerativeStage",
    "HetNet",
    "Joint",
    "Laplace",
    "NatPN",
    "NoisyStage",
    "SpectralStage",
]

if TYPE_CHECKING:
    from uqbench.core.spectral_stage import SpectralStage
    from uqbench.methods.ddu import DDU
    from uqbench.methods.gvbll import GVBLL, GenerativeStage
    from uqbench.methods.hetnet import HetNet, NoisyStage
    from uqbench.methods.laplace import Laplace
    from uqbench.methods.natpn import Joint, NatPN

_PRESETS = ("KNN", "Mahalanobis", "ViM", "GEN", "FDBD", "ReAct")

__getattr__ = lazy_exports(
    __name__,
    GenerativeStage="gvbll",
    Joint="natpn",
    LDA="linear_heads",
    NoisyStage="hetnet",
    Probe="linear_heads",
    SpectralStage="ddu",
    **dict.fromkeys(_PRESETS, "presets"),
)
