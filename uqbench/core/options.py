"""The base of everything that a YAML file configures, and the value types it is checked against."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib import import_module
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args, get_type_hints

from annotated_types import Ge, Gt, Le, Lt
from pydantic import ConfigDict, TypeAdapter, ValidationError

from uqbench.system.code_hash import Code
from uqbench.system.errors import UserError

MOST_FOLDS = 100
Count = Annotated[int, Ge(1)]
# These limits are far above what is useful, and far below what would fail slowly.
Few = Annotated[int, Ge(1), Le(1024)]  # layers or members
Size = Annotated[int, Ge(1), Le(65_536)]  # widths or ranks
Many = Annotated[int, Ge(1), Le(1_000_000)]  # samples, bins or rounds
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Lt(1)]
Probability = Annotated[float, Gt(0), Lt(1)]
Config = dict[str, Any]  # options as plain data, in the form that YAML files have
SearchSpace = Config | None  # as `read_search_space` reads it
OptionsT = TypeVar("OptionsT", bound="Options")

# Hydra reads `name=2024` as a number, and the option may want text.
_RULES = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen group of options, whose defaults live in its YAML file.

    A default in the dataclass is for an option that changes nothing until it is set. At that value
    it stays out of the identity, so adding such an option keeps old configs and their ids valid.
    A field with `metadata={"stored": False}` is no option, and stays out of stored configs.
    """

    unhashed: ClassVar[tuple[str, ...]] = ()  # labels, paths and evaluation settings

    def identity(self) -> Config:
        """Return the values that shape the fitted model, as plain data."""
        values: Config = {"class": type(self).__name__}
        for option in fields(self):
            value = getattr(self, option.name)
            if option.name not in self.unhashed and value != option.default:
                values[option.name] = _identity(value)
        return values

    def as_config(self) -> Config:
        """Return the plain data from which config/build.py would make these options again."""
        hints = option_hints(type(self))
        return {name: _as_plain(getattr(self, name), hint) for name, hint in hints.items()}

    def with_options(self, values: Mapping[str, object]) -> Self:
        """Return a copy with other values, by dotted name. Each is checked against its type."""
        options = self
        for name, value in values.items():
            options = _with_value(options, name.split("."), value, name)
        return options

    def nested(self) -> list["Options"]:
        """Return the groups of options inside this one, at any depth, such as a bag's base."""
        groups = []
        for value in vars(self).values():
            members = value.values() if isinstance(value, dict) else [value]
            for member in members:
                if isinstance(member, Options):
                    groups += [member, *member.nested()]
        return groups

    def outside_code(self) -> list[Code]:
        """Return the classes, functions and modules outside uqbench that affect the model."""
        return []

    def shared_with(self, kind: type[OptionsT], **given: object) -> OptionsT:
        """Build a `kind`, such as a method's stage, from `given` and from namesakes here."""
        names = (option.name for option in fields(kind))
        return kind(**{name: getattr(self, name) for name in names if hasattr(self, name)} | given)


def option_hints(kind: type) -> dict[str, Any]:
    """Return the annotation of each option of a class, with its constraints."""
    return _hints(kind)


@cache
def _hints(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    options = (option for option in fields(kind) if option.metadata.get("stored", True))
    return {option.name: hints[option.name] for option in options}


def group_in(hint: object) -> type[Options] | None:
    """Return the class of options that an annotation holds: alone, optional or in a dict."""
    for kind in (hint, *get_args(hint)):
        if isinstance(kind, type) and issubclass(kind, Options):
            return kind
    return None


def validated(kind: type, option: str, value: object, dotted_name: str) -> object:
    """Return the value as the option's annotation wants it, or say what it should have been."""
    try:
        result = _adapter(kind, option).validate_python(value)
    except ValidationError as error:
        reasons = [problem["msg"].removeprefix("Input should be ") for problem in error.errors()]
        wanted = ", or ".join(dict.fromkeys(reasons))
        wanted = wanted.replace("a valid tuple", f"a list, as in '{dotted_name}=[{value}]'")
    else:
        if not isinstance(value, bool) or isinstance(result, bool):
            return result
        wanted = "a number"  # pydantic would read true as 1
    shown = value if isinstance(value, str) else json.dumps(value, default=repr)
    raise UserError(f"{dotted_name}={shown} is not valid. It should be {wanted}.")


@cache
def _adapter(kind: type, option: str) -> TypeAdapter[object]:
    return TypeAdapter(option_hints(kind)[option], config=_RULES)


def _with_value(node: Any, path: list[str], value: object, dotted_name: str) -> Any:
    if not path:
        return value
    name, *rest = path
    if isinstance(node, Mapping):
        return {**node, name: _with_value(node.get(name), rest, value, dotted_name)}
    hints = option_hints(type(node))
    if name not in hints:
        raise UserError(f"There is no option {dotted_name}.")
    child = _with_value(getattr(node, name), rest, value, dotted_name)
    if group_in(hints[name]) is None:
        child = validated(type(node), name, child, dotted_name)
    return replace(node, **{name: child})


def _identity(value: object) -> object:
    if isinstance(value, dict):
        return {name: _identity(member) for name, member in value.items()}
    return value.identity() if isinstance(value, Options) else value


def _as_plain(value: object, hint: object) -> object:
    if isinstance(value, Options):
        if type(value) is group_in(hint):
            return value.as_config()
        kind: type = type(value)
        return {"_target_": _import_path(kind), **value.as_config()}
    if isinstance(value, dict):
        return {name: _as_plain(member, hint) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain(item, hint) for item in value]
    return value


@cache
def _import_path(kind: type) -> str:
    """Return the shortest path to one of our classes, which lasts if its module moves."""
    parts = kind.__module__.split(".")
    if parts[0] == "uqbench":
        for depth in range(2, len(parts)):
            package = ".".join(parts[:depth])
            if getattr(import_module(package), kind.__name__, None) is kind:
                return f"{package}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"
