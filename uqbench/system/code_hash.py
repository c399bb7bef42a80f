"""Hashes of a user's own code, which tell when a stored run or a cached network is out of date.

A module counts by its source, without comments, docstrings and layout, and so do the modules of its
folder that it imports. A class or function that no such file holds, as in a notebook, counts by its
pickle. That also changes with edits that alter nothing, so at worst a network is trained again.
"""

import ast
import dis
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args, get_origin
from uuid import uuid4

import cloudpickle

from uqbench.system.fingerprint import digest, digest_array

Code = Callable[..., object] | str  # a class, a function, or the name of a module

_HASH_LENGTH = 16
_NEVER_HASHED = frozenset({"uqbench", *sys.stdlib_module_names})
_CachedFunction = type(functools.cache(len))
_loaded_sources: dict[str, tuple[ModuleSpec, bytes]] = {}


def hash_user_code(roots: Iterable[Code]) -> dict[str, str]:
    """Return the hashes of the user's modules and definitions that `roots` rest on, by name."""
    hashes: dict[str, str] = {}
    modules: set[str] = set()
    for root in roots:
        if isinstance(root, str):
            modules.add(root)
        elif _has_no_file(root):
            hashes[root.__name__], used = _hash_pickle(root)
            modules |= {name for name in used if not is_library(name)}
        else:
            modules.add(root.__module__)
            bases = {base.__module__ for base in getattr(root, "__mro__", ())}
            modules |= {name for name in bases if not is_library(name)}
    for module in modules:
        hashes |= _hash_module(module)
    return hashes


def is_library(module: str) -> bool:
    """Return whether a module is uqbench's, Python's, or that of an installed package."""
    package = module.partition(".")[0]
    if package in _NEVER_HASHED:
        return True
    if package == "__main__":
        return False
    file = _find_source(package) or getattr(sys.modules.get(package), "__file__", None) or ""
    return any(part.endswith("-packages") for part in Path(file).parts)


# Code in files


def _hash_module(root: str) -> dict[str, str]:
    """Hash a module and the modules of its folder that it imports, even those not loaded yet."""
    root_file = _find_source(root)
    if root_file is None:
        return {}
    if root_file.parent.name.endswith("-packages"):  # its neighbours are every installed library
        return {root: _parse(_read_source(root, root_file))[0]}
    hashes = {}
    pending = [(root, root_file)]
    visited = {root}
    while pending:
        module, file = pending.pop()
        hashes[module], imports = _parse(_read_source(module, file))
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        names = {name for statement in imports for name in _imported_names(statement, package)}
        for name in names - visited:
            imported_file = _find_source(name)
            if imported_file and imported_file.is_relative_to(root_file.parent):
                pending.append((name, imported_file))
        visited |= names
    return hashes


def _imported_names(statement: ast.Import | ast.ImportFrom, package: str) -> Iterator[str]:
    """Yield the full name of everything in an import statement that may be a module."""
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif package or not statement.level:  # a relative import outside a package can only fail
        origin = resolve_name("." * statement.level + (statement.module or ""), package)
        yield origin
        yield from (f"{origin}.{alias.name}" for alias in statement.names)


@functools.cache  # a scikit-learn Pipeline imports hundreds of files, which take seconds
def _parse(source: bytes) -> tuple[str, list[ast.Import | ast.ImportFrom]]:
    """Return the hash of a file's code without its docstrings, and its import statements."""
    tree = ast.parse(source)
    imports = []
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        if isinstance(body, list) and body and _is_bare_constant(body[0]):
            del body[0]
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
    return digest(ast.unparse(tree))[:_HASH_LENGTH], imports


def _is_bare_constant(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _read_source(module: str, file: Path) -> bytes:
    """Read a loaded module's file once for each import, since a later edit is not what runs."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is None:
        return file.read_bytes()
    if module not in _loaded_sources or _loaded_sources[module][0] is not spec:
        _loaded_sources[module] = spec, file.read_bytes()
    return _loaded_sources[module][1]


def _find_source(module: str) -> Path | None:
    """Return a module's file without importing it.

    There is none for uqbench, Python's own modules, a script, a notebook and compiled code.
    """
    package, *submodules = module.split(".")
    if package in _NEVER_HASHED or package in ("__main__", ""):
        return None
    try:
        spec = find_spec(package)
    except ValueError:  # a module that was made in memory
        return None
    if spec is None:
        return None
    folder = next(iter(spec.submodule_search_locations or ()), None)
    path = Path(folder or spec.origin or package).with_suffix("").joinpath(*submodules)
    for file in (path / "__init__.py", path.with_suffix(".py")):
        if file.is_file():
            return file
    return None


# Code without a file


def _has_no_file(definition: Callable[..., object]) -> bool:
    """Return whether a user's class or function is anything but a global name of a source file."""
    module = definition.__module__ or "builtins"
    if is_library(module):
        return False
    is_global = getattr(sys.modules.get(module), definition.__name__, None) is definition
    return not (is_global and _find_source(module))


def _hash_pickle(definition: Callable[..., object]) -> tuple[str, set[str]]:
    """Return a hash that covers all that a definition reads, and the modules that it refers to."""
    stream = io.BytesIO()
    pickler = _HashingPickler(stream)
    try:
        pickler.dump(definition)
    except Exception:  # it reads a lock, an open file or the like, whose errors are of any kind
        return uuid4().hex[:_HASH_LENGTH], pickler.modules  # so it never counts as unchanged
    return hashlib.sha256(stream.getbuffer()).hexdigest()[:_HASH_LENGTH], pickler.modules


class _HashingPickler(cloudpickle.Pickler):
    """A pickler whose bytes are the same in a run's workers, and are only hashed, never loaded.

    cloudpickle stores what a file holds by its name alone, so this also collects those `modules`.
    """

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, protocol=4)
        self.modules: set[str] = set()

    def persistent_id(self, value: Any) -> object:
        """Replace the values whose pickles depend on where they lie in memory."""
        if isinstance(value, str):  # pickle tells a repeated text from an equal one
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if get_origin(value) is not None:  # an annotation such as list[int] may be shared or not
            return [get_origin(value), *get_args(value)]
        if hasattr(type(value), "data_ptr"):  # a tensor
            return digest_array(value.detach().cpu().double().numpy())
        return None

    def reducer_override(self, value: Any) -> object:
        """Reduce as cloudpickle does, but let no code of the user's count by its name alone."""
        if isinstance(value, _CachedFunction):
            return functools.cache, (value.__wrapped__,)
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, CodeType):  # a function may import a module when it is called
            steps = dis.get_instructions(value)
            self.modules |= {step.argval for step in steps if step.opname == "IMPORT_NAME"}
        elif isinstance(value, type | FunctionType) and reduced is NotImplemented:
            module = value.__module__ or "builtins"
            if not (is_library(module) or _find_source(module)):
                raise pickle.PicklingError(f"{value} would count by its name alone.")
            self.modules.add(module)
        elif isinstance(value, type) and not is_library(value.__module__):
            # Leave out the id that cloudpickle draws for a class, and what `copy` caches in it.
            create, arguments, (members, _), *rest = reduced
            arguments = [argument for argument in arguments if not isinstance(argument, str)]
            members.pop("__slotnames__", None)
            return create, (value.__qualname__, *arguments), members, *rest
        return reduced
