"""The methods, one to a module. The class `TwoWords` lives in `twowords` or `two_words`."""

from uqbench.system.exports import lazy_exports

_PRESETS = ("KNN", "Mahalanobis", "ViM", "GEN", "FDBD", "ReAct")

__getattr__ = lazy_exports(
    __name__, Probe="linear_heads", LDA="linear_heads", **dict.fromkeys(_PRESETS, "presets")
)
