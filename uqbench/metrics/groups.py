"""Metrics for each group of `metrics.by`, and the slice of the data where coverage is worst."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uqbench.core.histograms import Variable
from uqbench.metrics.outputs import Outputs, taken
from uqbench.metrics.settings import MetricSettings
from uqbench.metrics.suites import suite_of

_Z = 1.96
_SHARES = ("accuracy", "coverage")
_CUTS = (0.1, 0.25, 0.5, 0.75, 0.9)
_LEAST_ROWS, _LEAST_SHARE = 25, 0.02  # of a slice, in each half


def about_groups(
    split: Outputs,
    cal: Outputs | None,
    settings: MetricSettings,
    names: Mapping[str, Sequence[str]],
    variables: Sequence[Variable],
) -> dict[str, Any]:
    """The content of groups.json. Each figure is a mean and the ends of its 95% interval."""
    suite, groups = suite_of(split), []
    # A group's coverage must not come from thresholds that its own rows set.
    whole = suite.group_terms(split, cal, settings)
    conformal = {name: whole[name] for name in ("coverage", "set_size", "width") if name in whole}
    for column, places in zip(names, () if split.by is None else split.by.T, strict=False):
        for place in np.unique(places).tolist():
            members = taken(split, is_member := places == place)
            of_members = {name: values[is_member] for name, values in conformal.items()}
            terms = (suite.group_terms(members, None, settings) | of_members).items()
            figures = {n: _estimate(values, members.groups, n in _SHARES) for n, values in terms}
            name = {"column": column, "group": names[column][place]}
            groups.append(name | {"examples": len(members), "metrics": figures})
    covered = conformal.get("coverage") if variables else None
    if covered is None or cal is None:
        return {"groups": groups, "weakest": None}
    if weakest := _weakest(covered, split, variables):
        level = 1 - settings.alpha
        luck = math.sqrt(level * settings.alpha / len(cal))  # of the threshold itself
        weakest |= {"level": level, "is_confirmed": weakest["coverage"][2] < level - luck}
    return {"groups": groups, "weakest": weakest}


def _weakest(
    covered: np.ndarray, split: Outputs, variables: Sequence[Variable]
) -> dict[str, Any] | None:
    """It is found on one half of the examples, and measured on the other."""
    _, units = np.unique(split.ids if split.groups is None else split.groups, return_inverse=True)
    searched = (np.random.default_rng(0).permutation(units.max() + 1) % 2 == 0)[units]
    least, usual = max(_LEAST_ROWS, _LEAST_SHARE * len(split) / 2), covered[searched].mean()
    worst, found = math.inf, None
    slices = ((variable.name, *part) for variable in variables for part in _slices(variable))
    for column, name, rows in slices:
        count, others = (rows & searched).sum(), (rows & ~searched).sum()
        if min(count, others) >= least and not rows.all():
            shortfall = (covered[rows & searched].mean() - usual) * math.sqrt(count)
            if shortfall < worst:
                worst, found = shortfall, (column, name, rows & ~searched)
    if found is None:
        return None
    column, name, rows = found
    coverage = _estimate(covered[rows], None if split.groups is None else units[rows], True)
    return {"column": column, "slice": name, "examples": int(rows.sum()), "coverage": coverage}


def _slices(variable: Variable) -> Iterator[tuple[str, np.ndarray]]:
    name, values, keys = variable
    if keys is not None:
        yield from ((f"{name} is {key}", values == place) for place, key in enumerate(keys))
        return
    yield f"{name} is empty", (is_gap := np.isnan(values))
    for edge in (
        np.unique(np.quantile(values[~is_gap], _CUTS, method="nearest")) if not is_gap.all() else ()
    ):
        yield f"{name} is at most {edge + 0.0:,.6g}", values <= edge
        yield f"{name} is over {edge + 0.0:,.6g}", values > edge


def _estimate(terms: np.ndarray, units: np.ndarray | None, is_share: bool) -> list[float]:
    """The examples of one unit are not independent. A share gets Wilson's interval."""
    mean, count = float(terms.mean()), len(terms)
    places = np.arange(count) if units is None else np.unique(units, return_inverse=True)[1]
    variance = float(np.square(np.bincount(places, terms - mean)).sum()) / count**2
    if not is_share:
        reach = _Z * math.sqrt(variance)
        return [mean, max(mean - reach, 0), mean + reach]
    size = min(mean * (1 - mean) / variance, count) if variance else places.max() + 1
    pull = _Z**2 / float(size)
    reach = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return [mean, (mean + pull / 2 - reach) / (1 + pull), (mean + pull / 2 + reach) / (1 + pull)]
