"""Reads the `search_space` of a YAML file."""

import math
from collections.abc import Mapping
from typing import get_args

from uqbench.config.build import suggestion
from uqbench.core.options import Config
from uqbench.core.search_space import Dimension, Effect, Range
from uqbench.system.errors import UserError


def read_search_space(group: Config, path: str) -> list[Dimension]:
    """Return the dimensions of a config group and of those inside it, such as an ensemble's base.

    `path` is the group's dotted name.
    """
    where = f"{path}.search_space"
    dimensions = []
    for effect, options in (group.get("search_space") or {}).items():
        if effect not in get_args(Effect) or not isinstance(options, Mapping | None):
            raise UserError(
                f"{where} lists its options under probabilities or score, not {effect}."
            )
        for name, values in (options or {}).items():
            start = _configured_value(group, str(name), where)
            if values is not None:
                values = _read_values(values, f"{where}.{effect}.{name}")
                dimensions.append(Dimension(f"{path}.{name}", effect, start, values))
    for name, child in group.items():
        if isinstance(child, dict) and name != "search_space":
            dimensions += read_search_space(child, f"{path}.{name}")
    return dimensions


def _configured_value(group: Config, dotted_name: str, where: str) -> object:
    value: object = group
    for name in dotted_name.split("."):
        if not isinstance(value, Mapping) or name not in value:
            known = [key for key in group if not key.startswith("_")]
            raise UserError(
                f"{where} has no option {dotted_name}. {suggestion(dotted_name, known)}"
            )
        value = value[name]
    return value


def _read_values(values: object, where: str) -> Range | list[object]:
    if isinstance(values, list | tuple) and values:
        return list(values)
    if isinstance(values, Mapping) and {"low", "high"} <= values.keys() <= set(Range._fields):
        low, high, log = Range(**values)
        are_numbers = type(low) in (int, float) and type(high) in (int, float)
        least = 0 if log else -math.inf
        if are_numbers and least < low < high < math.inf:
            return Range(low, high, log)
    raise UserError(
        f"{where} should be a list of values, or a range such as {{low: 0.1, high: 10, log: true}}."
    )
