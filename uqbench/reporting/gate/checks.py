"""Has a candidate's result fallen behind a baseline's? Both sides share one test set."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from uqbench.core.roles import Role
from uqbench.reporting.gate.sides import Configuration, Side
from uqbench.reporting.metrics import (
    COSTS,
    OF_A_TARGET,
    OF_CLASSES,
    Metric,
    about_classes,
    auroc_on,
    cost_of,
    deferral,
    intervals,
)
from uqbench.reporting.statistics import ALPHA

DEFAULT_TOLERANCE = 0.01
_KNOWN = {
    metric.name: metric
    for metric in (
        *OF_A_TARGET.quality,
        *intervals(0.1)[:2],
        *OF_CLASSES.quality,
        *COSTS,
        deferral(0)[0],
        cost_of({"matrix": [], "review": None}),
    )
}
_CHECKED = ("accuracy", "nll", "ece", "auroc", "rmse", "crps", "calibration_error")


class Check(NamedTuple):
    label: str
    metric: Metric
    before: float
    after: float
    noise: float
    tolerance: float

    @property
    def allowed(self) -> float:
        return max(self.noise, self.tolerance)

    @property
    def is_regression(self) -> bool:
        if self.after == self.before:  # even if both are infinite
            return False
        return not self.metric.loss(self.after - self.before) <= self.allowed  # NaN is one too


@dataclass
class Comparison:
    checks: list[Check] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each fails the comparison
    notes: list[str] = field(default_factory=list)


def metric_named(name: str) -> Metric | None:
    kind, _, ood_set = name.partition("_")
    return (
        auroc_on(Role.OOD.named(ood_set))
        if kind == "auroc" and ood_set
        else _KNOWN.get(name) or about_classes(name)
    )


def compare(
    baseline: Side, candidate: Side, default: float, tolerances: Mapping[str, float]
) -> Comparison:
    """Checks the usual metrics, and any other that has a tolerance. `auroc` means each OOD set."""
    result = Comparison(problems=list(candidate.problems), notes=list(baseline.problems))
    matched = set()
    for new in candidate.configurations:
        if (old := _counterpart(new, baseline.configurations, candidate.configurations)) is None:
            result.notes.append(f"{new.label} is new, so there is nothing to compare it with.")
            continue
        matched.add(old.request)
        if not old.saw_same_data(new):
            result.problems.append(
                f"{new.label} was evaluated on other data than its baseline, so they cannot be "
                "compared. If that is intended, replace the baseline."
            )
            continue
        result.notes += _changes(old, new)
        if lacking := sorted(old.rows.keys() - new.rows.keys()):
            seeds = ", ".join(map(str, lacking))
            result.problems.append(f"{new.label} is missing seed {seeds}.")
        elif len(old.rows) == 1:  # with no measure of noise, other seeds would pass for a change
            new = replace(new, rows={seed: new.rows[seed] for seed in old.rows})
        _check(old, new, default, tolerances, result)
    result.problems += dict.fromkeys(
        f"{old.label} is missing from the candidate."
        for old in baseline.configurations
        if old.request not in matched
    )
    return result


def seed_noise(before: np.ndarray, seeds_after: int) -> float:
    """The margin that a new mean exceeds, in the bad direction, 2.5% of the time by chance.

    Only the baseline's spread counts. Otherwise a change that wrecks one seed in three would
    raise the noise enough to excuse itself.
    """
    if len(before) < 2 or not np.isfinite(before).all():
        return 0.0
    error = before.std(ddof=1) * math.sqrt(1 / len(before) + 1 / seeds_after)
    return float(stdtrit(len(before) - 1, 1 - ALPHA / 2) * error)


def _counterpart(
    new: Configuration, olds: Sequence[Configuration], news: Sequence[Configuration]
) -> Configuration | None:
    """The same options; else the same command, whose defaults changed; else the only one left."""

    def is_left(one: Configuration, others: Sequence[Configuration]) -> bool:
        return one.name == new.name and not any(
            one.identity == other.identity or one.request == other.request for other in others
        )

    found = [old for old in olds if old.identity == new.identity]
    found = found or [old for old in olds if old.request == new.request]
    if found:
        alike = ("backbone", "ood_score")
        return max(found, key=lambda old: [old.first[name] == new.first[name] for name in alike])
    left = [old for old in olds if is_left(old, news)]
    return left[0] if len(left) == sum(is_left(other, olds) for other in news) == 1 else None


def _changes(old: Configuration, new: Configuration) -> Iterator[str]:
    if old.identity != new.identity:
        what = "defaults" if old.request == new.request else "options"
        yield (
            f"{new.label} has other {what} than its baseline "
            f"(config_id {old.first['config_id']}, now {new.first['config_id']})."
        )
    if old.first["ood_score"] != new.first["ood_score"]:
        yield f"{new.label} declares {new.first['ood_score']}, not {old.first['ood_score']}."
    if len(old.rows) == 1:
        yield "Where the baseline has one seed, only the tolerance applies, to that seed."
    if len(old.rows) == 2:
        yield "Two baseline seeds allow so much for noise that large losses can pass. Use three."


def _check(
    old: Configuration,
    new: Configuration,
    default: float,
    given: Mapping[str, float],
    result: Comparison,
) -> None:
    limits = dict.fromkeys(_CHECKED, default) | dict(given)
    if old.bins and new.bins and old.bins != new.bins:
        result.problems.append(f"{new.label} has ece with {new.bins} bins, not {old.bins}.")
    for name in old.first:
        tolerance = limits.get(name, limits["auroc"] if name.startswith("auroc_") else None)
        metric = metric_named(name)
        if tolerance is None or metric is None or (before := old.values(name)) is None:
            continue
        if (after := new.values(name)) is None:
            result.problems.append(f"{new.label} is missing {name}.")
            continue
        means, noise = (float(before.mean()), float(after.mean())), seed_noise(before, len(after))
        if metric.has_unit and name not in given:  # no one tolerance suits every unit
            tolerance = float(f"{tolerance * abs(means[0]):.3g}")
        result.checks.append(Check(new.label, metric, *means, noise, tolerance))
