"""Hashes of a user's own code: of its files, or in a notebook of the objects themselves."""

import ast
import dis
import hashlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from uqbench.system.fingerprint import digest, digest_array

_first_read: dict[str, tuple[object, bytes]] = {}


def hashes_of(roots: Iterable[Any]) -> dict[str, str]:
    """By the name of each module or definition that these classes, functions or modules rest on."""
    hashes, modules = dict[str, str](), set[str]()
    for root in roots:
        if isinstance(root, str):
            modules.add(root)
        elif _has_no_file(root):
            hashes[root.__name__], used = _hashed_object(root)
            modules |= {name for name in used if not is_library(name)}
        else:
            bases = (base.__module__ for base in getattr(root, "__mro__", ()))
            modules |= {root.__module__, *(name for name in bases if not is_library(name))}
    for module in modules:
        _add_module(module, hashes)
    return hashes


def _add_module(module: str, hashes: dict[str, str], within: Path | None = None) -> None:
    """With the modules of its own folder that it imports, whether or not they were loaded."""
    file = _file_of(module)
    if file is None or module in hashes or not file.is_relative_to(within or file.parent):
        return
    hashes[module], imports = _parsed(_source_of(module, file))
    if within is None and file.parent.name.endswith("-packages"):
        return  # the neighbours of a lone installed file are every installed library
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in imports:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names = [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
        for name in names:
            _add_module(name, hashes, within or file.parent)


@cache  # a scikit-learn Pipeline imports hundreds of files, which take seconds
def _parsed(source: bytes) -> tuple[str, list[ast.Import | ast.ImportFrom]]:
    """Return the hash of a file's code without its docstrings, and its imports."""
    tree, imports = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list) and _is_text(next(iter(body), 0)):
            del body[0]
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
    return digest(ast.unparse(tree))[:16], imports


def _is_text(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _source_of(module: str, file: Path) -> bytes:
    """A loaded module's file is read once per import: a later edit is not the code that runs."""
    if (spec := getattr(sys.modules.get(module), "__spec__", None)) is None:
        return file.read_bytes()
    if module not in _first_read or _first_read[module][0] is not spec:
        _first_read[module] = spec, file.read_bytes()
    return _first_read[module][1]


def _file_of(module: str) -> Path | None:
    """Found without importing it. None for uqbench, a script, a notebook and compiled code."""
    top, *inner = module.split(".")
    if top in ("uqbench", "__main__", "", *sys.stdlib_module_names):
        return None
    with suppress(ValueError):  # a module that was made in memory
        if spec := find_spec(top):
            place = next(iter(spec.submodule_search_locations or ()), None)
            path = Path(place or spec.origin or top).with_suffix("").joinpath(*inner)
            return next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None)
    return None


def is_library(module: str) -> bool:
    """Whether it is somebody else's installed code, or ours, neither of which is hashed."""
    if (top := module.partition(".")[0]) in ("uqbench", *sys.stdlib_module_names):
        return True
    file = _file_of(top) or Path(getattr(sys.modules.get(top), "__file__", None) or "")
    return top != "__main__" and any(part.endswith("-packages") for part in file.parts)


def _has_no_file(definition: Any) -> bool:
    module = definition.__module__ or "builtins"
    is_listed = getattr(sys.modules.get(module), definition.__name__, None) is definition
    return not is_library(module) and not (is_listed and _file_of(module))


def _hashed_object(definition: Any) -> tuple[str, set[str]]:
    """Covers the definitions and values that it reads. Also gives the modules that it uses."""
    describer = _Describer()
    try:
        describer.fast = True  # with a memo, equal values hash apart unless they are identical
        describer.dump(definition)
    except (ValueError, RecursionError):  # a value holds itself
        (describer := _Describer()).dump(definition)
    return hashlib.sha256(describer.stream.getbuffer()).hexdigest()[:16], describer.modules


class _Describer(pickle.Pickler):
    """Pickle reaches all that a value holds. Its bytes are hashed, and never loaded."""

    def __init__(self) -> None:
        self.stream, self.modules, self.described = io.BytesIO(), set[str](), set[object]()
        super().__init__(self.stream, protocol=4)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__"):
            # A wrapper bears the names of what it wraps, but its globals are its own.
            home = getattr(value, "__globals__", {}).get("__name__", "functools")
            is_new = not (is_library(home) or value in self.described)
            self.described.add(value)
            return value.__wrapped__, is_new and self._function(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, property | cached_property):
            return (value.fget, value.fset) if isinstance(value, property) else (value.func,)
        if isinstance(value, classmethod):
            return (value.__func__,)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if hasattr(type(value), "data_ptr"):  # a tensor's pickle holds its address
            return digest_array(value.detach().cpu().double().numpy())
        return None

    def reducer_override(self, value: Any) -> Any:
        try:
            return value.__reduce_ex__(4)
        except Exception:  # such as an open file
            return str, (repr(value),)

    def _definition(self, definition: Any) -> Any:
        if not _has_no_file(definition):
            self.modules.add(definition.__module__ or "builtins")
            return f"{definition.__module__}.{definition.__qualname__}"
        if definition in self.described:
            return definition.__name__
        self.described.add(definition)
        return _class(definition) if isinstance(definition, type) else self._function(definition)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        steps, known = list(_steps(function.__code__)), function.__globals__
        self.modules |= {value for step, value in steps if step == "IMPORT_NAME"}
        names = {value for step, value in steps if step in ("LOAD_GLOBAL", "LOAD_NAME")}
        read = [(name, known[name]) for name in sorted(names & known.keys())]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        return steps, read, enclosed, function.__defaults__, function.__kwdefaults__


def _class(kind: type) -> tuple[Any, ...]:
    """The defaults of a dataclass count through its generated `__init__`."""
    members = [
        (name, member)
        for name, member in sorted(vars(kind).items())
        if not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType)
    ]
    return kind.__name__, kind.__bases__, members


def _steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _steps(step.argval)
        else:
            yield step.opname, step.argval
