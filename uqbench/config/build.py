"""Builds validated objects from plain config data."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from importlib import import_module
from typing import get_origin

from uqbench.core.options import OptionsT, group_in, option_hints, validated
from uqbench.system.errors import UserError

Classes = Mapping[str, type]  # by `_target_`


def build(
    kind: type[OptionsT], node: object, path: str = "", classes: Classes | None = None
) -> OptionsT:
    """Build `kind`, or the subclass that `node` names by `_target_`, and check every value.

    `path` is the node's dotted name, for messages. A target is imported unless it is in `classes`.
    """
    if not isinstance(node, Mapping):
        raise UserError(f"{path} is a group of options, so it cannot be set to {node!r}.")
    values = dict(node)
    if "_target_" in values:
        kind = _target_class(str(values.pop("_target_")), kind, path, classes or {})
    prefix = f"{path}." if path else ""
    hints = option_hints(kind)
    for name in values.keys() - hints.keys():
        raise unknown_option(prefix + name, [prefix + known for known in hints])

    for option in fields(kind):
        name, dotted_name = option.name, prefix + option.name
        has_default = option.default is not MISSING or option.default_factory is not MISSING
        if name not in values and has_default:
            continue
        if name not in values or values[name] == "???":
            raise UserError(f"{dotted_name} needs a value: add {dotted_name}=...")
        hint = hints[name]
        group = group_in(hint)
        if group and get_origin(hint) is dict:
            values[name] = {
                key: build(group, member, f"{dotted_name}.{key}", classes)
                for key, member in dict(values[name]).items()
            }
        elif group and (group is hint or values[name] is not None):
            values[name] = build(group, values[name], dotted_name, classes)
        else:
            values[name] = validated(kind, name, values[name], dotted_name)
    return kind(**values)


def unknown_option(key: str, known: Iterable[str]) -> UserError:
    return UserError(f"There is no option {key}. {suggestion(key, known)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the closest known word, or else all of them."""
    known = sorted(set(known))
    closest = difflib.get_close_matches(word, known, n=1, cutoff=0.8)
    return f"Did you mean {closest[0]}?" if closest else f"Choose from: {', '.join(known)}."


def _target_class(name: str, kind: type[OptionsT], path: str, classes: Classes) -> type[OptionsT]:
    module, _, attribute = name.rpartition(".")
    try:
        target = classes.get(name) or getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{path}._target_={name} cannot be imported ({error}). Put its file in the "
            "--config-dir folder or the working directory."
        ) from error
    if not (isinstance(target, type) and issubclass(target, kind)):
        raise UserError(f"{path}._target_={name} must be a subclass of {kind.__name__}.")
    return target
