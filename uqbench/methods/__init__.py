"""One module per method. The class `Name` lives in the module `name`."""

from uqbench.system.exports import lazy_exports

__getattr__ = lazy_exports(__name__)
