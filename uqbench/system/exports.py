"""Short import paths that load their module on first use.

Stored configs name classes by these paths, so a class can move without breaking old runs.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def lazy_exports(package: str, **homes: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that finds `Name` in `homes`, or else in the module `name`."""

    def find(name: str) -> Any:
        module = f"{package}.{homes.get(name, name.lower())}"
        if name in homes or (name[:1].isupper() and find_spec(module)):
            return getattr(import_module(module), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
