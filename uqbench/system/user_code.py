"""Imports from the user's own folders."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def code_folders(config_dir: str | Path | None) -> tuple[str, ...]:
    """Return where the user's code may live: the config folder, if any, and the working one."""
    folders = [config_dir, "."] if config_dir else ["."]
    return tuple(str(Path(folder).expanduser().resolve()) for folder in folders)


@contextmanager
def importing_from(folders: Iterable[str]) -> Iterator[None]:
    """Put folders last on the import path, so that a user's file never hides a library.

    What the block imports from them is forgotten afterwards, so that the next one sees an edit.
    """
    folders = list(dict.fromkeys(folders))
    loaded_before = set(sys.modules)
    added = [folder for folder in folders if folder not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    dont_write_bytecode = sys.dont_write_bytecode
    if folders:  # compiled files go by size and whole seconds, so they can hide a quick edit
        sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = dont_write_bytecode
        new_modules = sys.modules.keys() - loaded_before
        packages = {name for name in new_modules if "." not in name and _lies_in(name, folders)}
        for name in new_modules:
            if name.partition(".")[0] in packages:
                del sys.modules[name]
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def _lies_in(module: str, folders: list[str]) -> bool:
    """Return whether a loaded module or package stands directly in one of the folders."""
    spec = getattr(sys.modules[module], "__spec__", None)
    if spec is None:
        return False
    locations = list(spec.submodule_search_locations or ())
    if not locations and spec.has_location:
        locations = [spec.origin]
    return any(str(Path(location).resolve().parent) in folders for location in locations)
