"""One module per method. The class `TwoWords` lives in `twowords` or `two_words`."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(
    __name__, **dict.fromkeys(("KNN", "Mahalanobis", "ViM", "GEN", "FDBD", "ReAct"), "presets")
)
