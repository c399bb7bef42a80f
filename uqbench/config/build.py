"""From plain config data to validated objects."""

import difflib
import json
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from importlib import import_module
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from uqbench.core.options import Options, OptionsT
from uqbench.system.errors import UserError

# Hydra reads `name=2024` as a number, and the option may want text.
_RULES = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def build(
    kind: type[OptionsT], node: Any, path: str = "", classes: Mapping[str, type] | None = None
) -> OptionsT:
    """Build `kind`, or the subclass that `node` names by `_target_`, checking every value.

    A target is imported, unless it is among `classes`.
    """
    if not isinstance(node, Mapping):
        raise UserError(f"{path} is a group of options, so it cannot be set to {node!r}.")
    values = dict(node)
    if "_target_" in values:
        kind = _target(values.pop("_target_"), kind, path, classes or {})
    hashable: type = kind
    prefix, hints = f"{path}." if path else "", _hints(hashable)
    for name in values.keys() - hints.keys():
        raise unknown_option(prefix + name, [prefix + known for known in hints])
    for option in fields(kind):
        name, hint = option.name, hints[option.name]
        if name not in values or values[name] == "???":
            if name in values or option.default is option.default_factory is MISSING:
                raise UserError(f"{prefix}{name} needs a value: add {prefix}{name}=...")
        elif (group := _group(hint)) and get_origin(hint) is dict:
            values[name] = {
                key: build(group, member, f"{prefix}{name}.{key}", classes)
                for key, member in dict(values[name]).items()
            }
        elif group and (group is hint or values[name] is not None):
            values[name] = build(group, values[name], prefix + name, classes)
        else:
            values[name] = _validated(values[name], _adapter(hashable, name), prefix + name)
    return kind(**values)


def unknown_option(key: str, known: Iterable[str]) -> UserError:
    return UserError(f"There is no option {key}. {suggestion(key, known)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    known = sorted(set(known))
    closest = difflib.get_close_matches(word, known, n=1, cutoff=0.8)
    return f"Did you mean {closest[0]}?" if closest else f"Choose from: {', '.join(known)}."


def _group(hint: Any) -> type[Options] | None:
    """The class of a group of options, which may be optional."""
    kinds = (kind for kind in (hint, *get_args(hint)) if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, Options)), None)


def _target(
    name: str, kind: type[OptionsT], path: str, classes: Mapping[str, type]
) -> type[OptionsT]:
    module, _, attribute = str(name).rpartition(".")
    try:
        target = classes.get(str(name)) or getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{path}._target_={name} cannot be imported ({error}). Put its file in the "
            "--config-dir folder or the working directory."
        ) from error
    if not (isinstance(target, type) and issubclass(target, kind)):
        raise UserError(f"{path}._target_={name} must be a subclass of {kind.__name__}.")
    return target


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {option.name: hints[option.name] for option in fields(kind)}


@cache
def _adapter(kind: Any, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_hints(kind)[name], config=_RULES)


def _validated(value: Any, adapter: TypeAdapter[Any], key: str) -> Any:
    try:
        result = adapter.validate_python(value)
    except ValidationError as error:
        reasons = [problem["msg"].removeprefix("Input should be ") for problem in error.errors()]
        wanted = ", or ".join(dict.fromkeys(reasons))
        wanted = wanted.replace("a valid tuple", f"a list, as in '{key}=[{value}]'")
    else:
        if not isinstance(value, bool) or isinstance(result, bool):
            return result
        wanted = "a number"  # pydantic would read true as 1
    shown = value if isinstance(value, str) else json.dumps(value)
    raise UserError(f"{key}={shown} is not valid. It should be {wanted}.")
