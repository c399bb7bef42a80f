"""The options that can be set on a stored model, since they shape only its thresholds."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from uqbench.core.data import Task
from uqbench.metrics.settings import Costs
from uqbench.system.errors import UserError
from uqbench.system.wording import in_words

_THRESHOLDS = ("metrics.alpha", "metrics.false_alarm_rate")
_OF_CLASSES = ("metrics.conformal", "metrics.empty_sets", "metrics.max_error")
_OF_DECISIONS = ("metrics.costs", "metrics.positive")


def overridden(config: dict[str, Any], overrides: Sequence[str], task: Task) -> dict[str, Any]:
    values = {"costs": {}} | config["metrics"]
    usable = _THRESHOLDS + (_OF_CLASSES + _OF_DECISIONS) * (task.target is None)
    for override in overrides:
        from uqbench.config.composer import value_of_override  # Hydra is slow to import

        key, has_value, _ = str(override).partition("=")
        group, _, part = key.rpartition(".")
        if not (has_value and (key in usable or (group == "metrics.costs" and group in usable))):
            raise UserError(
                f"{override} cannot be set on a stored model. Only its thresholds can: "
                f"{in_words(usable, len(usable))}."
            )
        value = value_of_override(override)
        if key == "metrics.costs" and value is None:
            values |= {"costs": asdict(Costs()), "positive": None}
        elif group == "metrics.costs":
            values["costs"] = values["costs"] | {part: value}
        else:
            values[part] = value
    return config | {"metrics": values}


def needs_cal(overrides: Sequence[str]) -> bool:
    return not all(override.startswith(_OF_DECISIONS) for override in overrides)
