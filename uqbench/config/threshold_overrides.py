"""Reads the overrides that a stored model takes, which are those that shape only its thresholds."""

from collections.abc import Sequence
from typing import NamedTuple

from uqbench.config.build import build
from uqbench.core.data import Task
from uqbench.core.options import Config
from uqbench.metrics.settings import MetricSettings
from uqbench.system.errors import UserError
from uqbench.system.wording import in_words

_FOR_ANY_TASK = ("metrics.alpha", "metrics.false_alarm_rate")
_FOR_CLASSES = ("metrics.conformal", "metrics.empty_sets", "metrics.max_error")
_FOR_DECISIONS = ("metrics.costs", "metrics.positive")


class OverriddenSettings(NamedTuple):
    """A stored model's settings after some overrides."""

    settings: MetricSettings
    needs_held_out: bool  # false if only the costs were set, which no threshold is fitted to


def override_settings(stored: Config, overrides: Sequence[str], task: Task) -> OverriddenSettings:
    """Apply overrides such as "metrics.alpha=0.05" to the `metrics` group of a stored config."""
    allowed: tuple[str, ...] = _FOR_ANY_TASK
    if task.target is None:
        allowed += _FOR_CLASSES + _FOR_DECISIONS

    values: Config = {"costs": {}} | stored
    for override in overrides:
        from uqbench.config.composer import value_of_override  # Hydra is slow to import

        key, equals_sign, _ = str(override).partition("=")
        group, _, option = key.rpartition(".")
        is_one_cost = group == "metrics.costs"
        if not equals_sign or (group if is_one_cost else key) not in allowed:
            raise UserError(
                f"{override} cannot be set on a stored model. Only its thresholds can: "
                f"{in_words(allowed, len(allowed))}."
            )
        value = value_of_override(override)
        if is_one_cost:
            values["costs"] = values["costs"] | {option: value}
        elif key == "metrics.costs" and value is None:
            values |= {"costs": {}, "positive": None}
        else:
            values[option] = value

    needs_held_out = not all(override.startswith(_FOR_DECISIONS) for override in overrides)
    return OverriddenSettings(build(MetricSettings, values, "metrics"), needs_held_out)
