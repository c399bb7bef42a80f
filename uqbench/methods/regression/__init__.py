"""The methods that differ for a numeric target. Each builds on its namesake's parts, if it has one.

Stored configs also name the methods that serve both tasks by a path in this package.
"""

from uqbench import methods
from uqbench.system.exports import lazy_exports

_FOR_BOTH_TASKS = ("Ensemble", "Forest", "GP", "KNN", "Mahalanobis", "SWAG", "TableNetwork")
_defined_here = lazy_exports(__name__)


def __getattr__(name: str) -> type:
    return getattr(methods, name) if name in _FOR_BOTH_TASKS else _defined_here(name)
