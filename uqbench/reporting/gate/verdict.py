"""Test whether a candidate's runs are worse than a baseline's, beyond seed noise and a tolerance.

Both sides share one test set, so only the seeds are a source of noise.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from uqbench.core.roles import Role
from uqbench.metrics.per_class import COVERAGE
from uqbench.metrics.ranking import SCOD_AURC
from uqbench.metrics.settings import Costs
from uqbench.reporting import metrics
from uqbench.reporting.gate.configurations import Configuration, RunRow, Side, read_side
from uqbench.reporting.metrics import Metric
from uqbench.reporting.statistics import ALPHA
from uqbench.system.errors import UserError

DEFAULT_TOLERANCE = 0.01
_ALWAYS_CHECKED = ("accuracy", "nll", "ece", "auroc", "rmse", "crps", "calibration_error")
# A check needs only a metric's name, direction and unit, so any level and costs will do.
_CHECKABLE = {
    metric.name: metric
    for metric in (
        *metrics.REGRESSION.quality,
        *metrics.CLASSIFICATION.quality,
        *metrics.RESOURCE_METRICS,
        metrics.interval_metrics(alpha=0.1).score,
        metrics.interval_metrics(alpha=0.1).width,
        metrics.interval_metrics(alpha=0.1).coverage,
        metrics.set_coverage(alpha=0.1),
        metrics.set_size(alpha=0.1, per_class=False),
        metrics.RATER_AGREEMENT,
        metrics.SMOOTH_ECE,
        metrics.CLASSWISE_ECE,
        metrics.kept_share(max_error=0),
        metrics.decision_cost(Costs()),
    )
}
_UNDER_SHIFT = re.compile(r"(?P<metric>.+?)_shift(ed_(?P<test_set>.+))?")


class Check(NamedTuple):
    """One metric of one configuration, in the baseline and in the candidate."""

    label: str
    metric: Metric
    before: float
    after: float
    noise: float
    tolerance: float

    @property
    def allowed(self) -> float:
        """The largest loss that passes."""
        return max(self.noise, self.tolerance)

    @property
    def is_regression(self) -> bool:
        if self.after == self.before:  # even if both are infinite
            return False
        loss = self.metric.loss(self.after - self.before)
        return loss > self.allowed or math.isnan(loss)

    def describe_regression(self) -> str:
        text = self.metric.text
        return (
            f"{self.label}: {self.metric.name} went from {text(self.before)} to {text(self.after)}"
            f", beyond seed noise ({text(self.noise)}) and the tolerance ({self.tolerance:g})."
        )


class Verdict(NamedTuple):
    """The outcome of a comparison. The candidate passes if there are no failures."""

    checks: list[Check]
    notes: list[str]
    failures: list[str]


class _Tolerances(NamedTuple):
    default: float  # for a metric in the target's units, this is a share of its value
    by_metric: Mapping[str, float]  # each in its metric's units, by any of a column's `_names`

    def named(self, names: Sequence[str]) -> float | None:
        """Return the tolerance that is given under a column's most specific name, if any."""
        return next((self.by_metric[name] for name in names if name in self.by_metric), None)


def compare_paths(
    baseline: str | PathLike[str],
    candidate: str | PathLike[str],
    tolerances: Mapping[str, str | float],
) -> Verdict:
    """Compare two output folders or results.csv files.

    `tolerances` are by metric. The one under the empty name is for all that have none.
    """
    before = read_side(Path(baseline).expanduser())
    after = read_side(Path(candidate).expanduser())
    if not before.configurations:
        raise UserError(f"There are no finished runs in the baseline {baseline}.")
    by_metric = {name: _valid_tolerance(name, value, before) for name, value in tolerances.items()}
    default = by_metric.pop("", DEFAULT_TOLERANCE)
    return _compare(before, after, _Tolerances(default, by_metric))


def seed_noise(before: np.ndarray, seeds_after: int) -> float:
    """Return the margin that a new mean exceeds, in the bad direction, 2.5% of the time by chance.

    Only the baseline's spread counts. Otherwise a change that wrecks one seed in three would
    raise the noise enough to excuse itself.
    """
    if len(before) < 2 or not np.isfinite(before).all():
        return 0.0
    standard_error = before.std(ddof=1) * math.sqrt(1 / len(before) + 1 / seeds_after)
    return float(stdtrit(len(before) - 1, 1 - ALPHA / 2) * standard_error)


def _compare(baseline: Side, candidate: Side, tolerances: _Tolerances) -> Verdict:
    checks: list[Check] = []
    notes = list(baseline.problems)
    problems = list(candidate.problems)
    matched = set()
    for new in candidate.configurations:
        old = _counterpart(new, baseline.configurations, candidate.configurations)
        if old is None:
            notes.append(f"{new.label} is new, so there is nothing to compare it with.")
            continue
        matched.add(old.request)
        if not old.saw_same_data(new):
            problems.append(
                f"{new.label} was evaluated on other data than its baseline, so they cannot be "
                "compared. If that is intended, replace the baseline."
            )
            continue
        notes += _caveats(old, new)
        missing_seeds = sorted(old.rows.keys() - new.rows.keys())
        if missing_seeds:
            problems.append(f"{new.label} is missing seed {', '.join(map(str, missing_seeds))}.")
        elif len(old.rows) == 1:  # with no measure of noise, other seeds would pass for a change
            new = replace(new, rows={seed: new.rows[seed] for seed in old.rows})
        old_bins, new_bins = old.first.bins, new.first.bins
        if old_bins and new_bins and old_bins != new_bins:
            problems.append(f"{new.label} has ece with {new_bins} bins, not {old_bins}.")
        new_checks, missing_metrics = _check_metrics(old, new, tolerances)
        checks += new_checks
        problems += [f"{new.label} is missing {name}." for name in missing_metrics]

    unmatched = [old.label for old in baseline.configurations if old.request not in matched]
    problems += [f"{label} is missing from the candidate." for label in dict.fromkeys(unmatched)]
    regressions = [check.describe_regression() for check in checks if check.is_regression]
    return Verdict(checks, list(dict.fromkeys(notes)), regressions + problems)


def _counterpart(
    new: Configuration, baseline: Sequence[Configuration], candidate: Sequence[Configuration]
) -> Configuration | None:
    """Find the baseline's configuration to compare `new` with.

    That is one with the same options, or else with the same command, whose defaults have changed.
    If there is none, and each side has just one unmatched row of the method, those two are matched.
    """
    matches = [old for old in baseline if old.identity == new.identity]
    if not matches:
        matches = [old for old in baseline if old.request == new.request]

    def agreement(old: Configuration) -> list[bool]:
        return [old.first.text(name) == new.first.text(name) for name in ("backbone", "ood_score")]

    if matches:
        return max(matches, key=agreement)
    unmatched_old = _unmatched(new.name, baseline, candidate)
    unmatched_new = _unmatched(new.name, candidate, baseline)
    return unmatched_old[0] if len(unmatched_old) == len(unmatched_new) == 1 else None


def _unmatched(
    name: tuple[str, str], side: Sequence[Configuration], other_side: Sequence[Configuration]
) -> list[Configuration]:
    """Return a side's configurations of this name whose options and command the other lacks."""
    identities = {other.identity for other in other_side}
    requests = {other.request for other in other_side}
    return [
        configuration
        for configuration in side
        if configuration.name == name
        and configuration.identity not in identities
        and configuration.request not in requests
    ]


def _caveats(old: Configuration, new: Configuration) -> Iterator[str]:
    """Yield notes on what changed between the sides, and on a baseline with too few seeds."""
    if old.identity != new.identity:
        what = "defaults" if old.request == new.request else "options"
        yield (
            f"{new.label} has other {what} than its baseline "
            f"(config_id {old.first.text('config_id')}, now {new.first.text('config_id')})."
        )
    old_score, new_score = old.first.text("ood_score"), new.first.text("ood_score")
    if old_score != new_score:
        yield f"{new.label} declares {new_score}, not {old_score}."
    if len(old.rows) == 1:
        yield "Where the baseline has one seed, only the tolerance applies, to that seed."
    if len(old.rows) == 2:
        yield "Two baseline seeds allow so much for noise that large losses can pass. Use three."


def _check_metrics(
    old: Configuration, new: Configuration, tolerances: _Tolerances
) -> tuple[list[Check], list[str]]:
    """Check each of the baseline's metrics that has a tolerance, and name those that are gone."""
    checks, missing = [], []
    for column in old.first.cells:
        metric, names = _checkable_metric(column, old.first), _names(column, old.first)
        if metric is None:
            continue
        tolerance = named = tolerances.named(names)
        if named is None and (metric.topic == metrics.CUSTOM or set(names) & set(_ALWAYS_CHECKED)):
            tolerance = tolerances.default
        if tolerance is None:
            continue
        before = old.values(column)
        if before is None:
            continue
        after = new.values(column)
        if after is None:
            missing.append(column)
            continue
        old_mean, new_mean = float(before.mean()), float(after.mean())
        if metric.has_unit and named is None:
            tolerance = float(f"{tolerance * abs(old_mean):.3g}")
        noise = seed_noise(before, len(after))
        checks.append(Check(new.label, metric, old_mean, new_mean, noise, tolerance))
    return checks, missing


def _checkable_metric(column: str, row: RunRow) -> Metric | None:
    if custom := row.custom_metric(column):
        return custom._replace(name=column)
    if column.startswith(f"{SCOD_AURC}_"):
        return metrics.scod_on(Role.OOD.named(column.removeprefix(f"{SCOD_AURC}_")))
    kind, _, ood_set = column.partition("_")
    if kind == "auroc" and ood_set:
        return metrics.auroc_on(Role.OOD.named(ood_set))
    shifted = _UNDER_SHIFT.fullmatch(column)
    if shifted and shifted["metric"] in _CHECKABLE:
        return metrics.under_shift(_CHECKABLE[shifted["metric"]], shifted["test_set"])
    if column.startswith(COVERAGE):
        return metrics.class_coverage(column.removeprefix(COVERAGE), alpha=0.1)
    return _CHECKABLE.get(column) or metrics.imbalance_metric(column)


def _names(column: str, row: RunRow) -> list[str]:
    """Return the names under which a tolerance applies to a column, from the most specific on.

    >>> _names("lac_coverage_shifted_night", RunRow({})), _names("auroc_far", RunRow({}))
    (['lac_coverage_shifted_night', 'lac_coverage', 'coverage'], ['auroc_far', 'auroc'])
    """
    names = [column]
    if custom := row.custom_metric(column):
        return [*names, custom.name]
    if column.startswith(f"{SCOD_AURC}_"):
        return [*names, SCOD_AURC]
    if column.startswith("auroc_"):
        return [*names, "auroc"]
    shifted = _UNDER_SHIFT.fullmatch(column)
    if shifted and shifted["metric"] in _CHECKABLE:
        names.append(shifted["metric"])
    if names[-1] == "lac_coverage":
        names.append("coverage")
    return names


def _valid_tolerance(name: str, value: str | float, baseline: Side) -> float:
    choices = set()
    for row in (old.first for old in baseline.configurations):
        for column in row.cells:
            if _checkable_metric(column, row):
                choices.update(_names(column, row))
    if name and name not in choices:
        raise UserError(
            f"--tolerance cannot check {name}. Choose from: {', '.join(sorted(choices))}."
        )
    try:
        tolerance = float(value)
    except ValueError:
        tolerance = math.nan
    if tolerance < 0 or math.isnan(tolerance):
        argument = f"{name}={value}" if name else value
        raise UserError(f"--tolerance {argument} is not valid. Write 0.02, or nll=0.05.")
    return tolerance
