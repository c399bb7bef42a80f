"""The methods for a numeric target. One with a namesake for classes builds on that one's parts."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(
    __name__, **dict.fromkeys(("DDU", "KNN", "Mahalanobis", "SWAG", "Ensemble"), "variants")
)
