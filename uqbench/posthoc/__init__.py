"""One module per score or calibrator, and what joins them to a method."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(__name__)
