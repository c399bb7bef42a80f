"""The source files behind modules, and the imports between them."""

import ast
import sys
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from uqbench.system.code.syntax import digest_tree, essence

_INSTALLED = {"site-packages", "dist-packages"}
_first_read: dict[str, tuple[object, bytes]] = {}


class Parsed(NamedTuple):
    digest: str
    imports: tuple[str, ...]  # each may be a module, or a name in one


def is_own(module: str) -> bool:
    return module.partition(".")[0] == "uqbench"


def is_library(module: str) -> bool:
    """Whether it is somebody else's installed code, which is not tracked."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return True
    return not is_own(top) and not _INSTALLED.isdisjoint(_origin(top).parts)


def file_of(module: str) -> Path | None:
    """None for a script, a notebook and compiled code."""
    file = _origin(module)
    return file if module != "__main__" and file.suffix == ".py" and file.is_file() else None


def source_of(module: str, file: Path) -> bytes:
    """A loaded module's file is read once per import: a later edit is not the code that runs."""
    if (spec := getattr(sys.modules.get(module), "__spec__", None)) is None:
        return file.read_bytes()
    if module not in _first_read or _first_read[module][0] is not spec:
        _first_read[module] = spec, file.read_bytes()
    return _first_read[module][1]


def parse(module: str, file: Path) -> Parsed:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    return _parsed(source_of(module, file), package)


def reached_files(*modules: str, leaving_out: tuple[str, ...] = ()) -> dict[str, Path]:
    """These modules' files, and those that they import from their own folder, or ours from ours.

    Imports are followed on disk, so the result does not depend on what else has been loaded.
    """
    files: dict[str, Path] = {}
    for start in modules:
        if (first := file_of(start)) is None:
            continue
        root = first.parents[start.count(".") + (first.stem == "__init__")]
        folder = root / "uqbench" if is_own(start) else first.parent
        files[start] = first
        # The neighbours of a lone installed file are every installed library.
        pending = [] if folder.name in _INSTALLED else [start]
        while pending:
            for name in parse(module := pending.pop(), files[module]).imports:
                if name in files or name.startswith(leaving_out) or is_own(name) != is_own(start):
                    continue
                file = _find(root, name)
                is_empty_package = file and is_own(name) and file.stem == "__init__"
                if file and file.is_relative_to(folder) and not is_empty_package:
                    files[name] = file
                    pending.append(name)
    return files


@lru_cache(maxsize=512)
def _parsed(source: bytes, package: str) -> Parsed:
    tree = essence(source)
    # Importing a user's module may act, whatever is done with it. Importing ours does not.
    imports = _imports(tree if is_own(package) else ast.parse(source), package)
    return Parsed(digest_tree(tree), tuple(imports))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            origin = ".".join(filter(None, [*parents, node.module]))
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _find(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None)


def _origin(module: str) -> Path:
    """Found without importing it."""
    if module in sys.modules:
        return Path(getattr(sys.modules[module], "__file__", None) or "")
    top = module.partition(".")[0]
    spec = find_spec(top) if top and top != "__main__" else None
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    root = next((Path(place).parent for place in places or () if place), None)
    return (root and _find(root, module)) or Path()
