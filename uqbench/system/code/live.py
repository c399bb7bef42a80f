"""Classes and functions that no file stands for, as in a notebook, hashed from the objects."""

import dataclasses
import dis
import hashlib
import inspect
import io
import linecache
import pickle
import sys
import textwrap
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from uqbench.system.code.modules import file_of, is_library, is_own, source_of
from uqbench.system.code.syntax import digest_tree, essence, names_read
from uqbench.system.fingerprint import digest, digest_array

_NOTE = "_uqbench_body"
_GENERATED = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}


def is_live(definition: Any) -> bool:
    """Whether its module's file, if there is one, would not tell what this object does."""
    module = definition.__module__ or "builtins"
    if module != "__main__" and (is_own(module) or is_library(module)):
        return False
    file = file_of(module)
    if file is None or getattr(sys.modules[module], definition.__name__, None) is not definition:
        return True
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    codes = (inspect.unwrap(each).__code__ for each in members if isinstance(each, FunctionType))
    written = _compiled(source_of(module, file))
    return any(code.co_filename == str(file) and code not in written for code in codes)


def digest_live(definition: Any) -> tuple[str, set[str]]:
    """Covers the definitions and values that it reads. Also gives the modules that it uses."""
    try:
        return _Describer(remembers=False).digest(definition)
    except (ValueError, RecursionError):  # a value holds itself
        return _Describer(remembers=True).digest(definition)


class _Describer(pickle.Pickler):
    """Pickle reaches all that a value holds. Its bytes are hashed, and never loaded."""

    def __init__(self, remembers: bool) -> None:
        self.stream, self.modules, self.described = io.BytesIO(), set[str](), set[object]()
        super().__init__(self.stream, protocol=4)
        self.fast = not remembers  # with a memo, equal values hash apart unless they are identical

    def digest(self, definition: Any) -> tuple[str, set[str]]:
        self.dump(definition)
        return hashlib.sha256(self.stream.getbuffer()).hexdigest()[:16], self.modules

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__"):
            # A wrapper bears the names of what it wraps, but its globals are its own.
            home = getattr(value, "__globals__", {}).get("__name__", "functools")
            is_new = not (is_library(home) or is_own(home) or value in self.described)
            self.described.add(value)
            return value.__wrapped__, is_new and self._function(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, classmethod):
            return (value.__func__,)
        if isinstance(value, property | cached_property):
            return (value.fget, value.fset) if isinstance(value, property) else (value.func,)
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
        if not is_live(definition):
            self.modules.add(definition.__module__ or "builtins")
            return f"{definition.__module__}.{definition.__qualname__}"
        if definition in self.described:
            return definition.__name__
        self.described.add(definition)
        return _class(definition) if isinstance(definition, type) else self._function(definition)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        for code in _nested(function.__code__):
            steps = dis.get_instructions(code)
            self.modules |= {step.argval for step in steps if step.opname == "IMPORT_NAME"}
        return _function(function)


def _class(kind: type) -> tuple[Any, ...]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else None
    members = [
        (name, member)
        for name, member in sorted(vars(kind).items())
        if (not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType))
        and not (fields is not None and name in _GENERATED)
    ]
    factories = [(f.name, callable(f.default_factory) and f.default_factory) for f in fields or ()]
    return kind.__name__, kind.__bases__, members, factories


def _function(function: FunctionType) -> tuple[Any, ...]:
    # Noted on the function, so that it reaches a worker, which cannot read the notebook's cells.
    code, body, names = vars(function).get(_NOTE, (None, None, None))
    if code is not function.__code__:
        body, names = _body(function.__code__)
        vars(function)[_NOTE] = function.__code__, body, names
    read = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return body, read, enclosed, function.__defaults__, function.__kwdefaults__


def _body(code: CodeType) -> tuple[str, list[str]]:
    """A hash of its source, or else of its bytecode, and the global names that it reads."""
    steps = [step for part in _nested(code) for step in dis.get_instructions(part)]
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    try:
        tree = essence(_source(code))
    except (OSError, SyntaxError):
        plain = [(step.opname, step.argval) for step in steps if not inspect.iscode(step.argval)]
        return digest(plain), sorted(names)
    return digest_tree(tree), sorted(names & names_read(tree))


def _source(code: CodeType) -> str:
    """A cell never changes, but a file may have been edited since it ran."""
    source = textwrap.dedent(inspect.getsource(code))
    whole = "".join(linecache.getlines(code.co_filename))
    is_cell = linecache.cache.get(code.co_filename, ())[1:2] == (None,)
    if code.co_name == "<lambda>" or not (is_cell or code in _compiled(whole)):
        raise OSError
    return source


@lru_cache(maxsize=32)
def _compiled(source: str | bytes) -> frozenset[CodeType]:
    try:
        return frozenset(_nested(compile(source, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return frozenset()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
