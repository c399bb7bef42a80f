"""Imports from the user's own folders."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def code_folders(config_dir: str | Path | None) -> tuple[str, ...]:
    """Where the user's own code may live."""
    return tuple(str(Path(folder).expanduser().resolve()) for folder in (config_dir, ".") if folder)


@contextmanager
def importing_from(folders: Iterable[str]) -> Iterator[None]:
    """Last on the path, so that a user's file never hides a library.

    What the block imports from them is forgotten afterwards, so that the next one sees an edit.
    """
    folders, known, was_set = list(folders), set(sys.modules), sys.dont_write_bytecode
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    # Compiled files go by size and whole seconds, so they can hide a quick edit.
    sys.dont_write_bytecode = was_set or bool(folders)
    try:
        yield
    finally:
        sys.dont_write_bytecode = was_set
        new = sys.modules.keys() - known
        tops = {name for name in new if "." not in name and _lies_in(name, folders)}
        for name in (name for name in new if name.partition(".")[0] in tops):
            del sys.modules[name]
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def _lies_in(module: str, folders: list[str]) -> bool:
    spec = getattr(sys.modules[module], "__spec__", None)
    places = spec and (spec.submodule_search_locations or [spec.has_location and spec.origin])
    return any(place and str(Path(place).resolve().parent) in folders for place in places or ())
