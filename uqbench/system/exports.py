"""Short import paths that load their module on first use.

Stored configs name classes by these paths, so a class can move without breaking old runs.
"""

import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def lazy_exports(package: str, **homes: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for a package, which imports a class from its module on first use.

    `homes` gives the module for a class's name. Without an entry there, a class `TwoWords` is
    looked for in the modules `twowords` and `two_words`.
    """

    def find(name: str) -> Any:
        candidates = []
        if name in homes:
            candidates = [homes[name]]
        elif name[:1].isupper():
            candidates = [name.lower(), re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()]
        for home in candidates:
            if find_spec(module := f"{package}.{home}"):
                return getattr(import_module(module), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
