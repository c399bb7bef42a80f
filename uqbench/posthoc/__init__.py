"""The scores and the calibrators, one to a module, and `composed`, which attaches them."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(__name__)
