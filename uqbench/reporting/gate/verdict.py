"""Whether a candidate passes beside a baseline, from their paths and the tolerances as given."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from uqbench.reporting.gate.checks import DEFAULT_TOLERANCE, Check, compare, metric_named
from uqbench.reporting.gate.sides import Side, read_side
from uqbench.system.errors import UserError


class Verdict(NamedTuple):
    checks: list[Check]
    notes: list[str]
    failures: list[str]


def compare_paths(
    baseline: str | PathLike[str], candidate: str | PathLike[str], tolerances: Mapping[str, Any]
) -> Verdict:
    """The tolerance under the empty name is for every metric that has none of its own."""
    before, after = (read_side(Path(path).expanduser()) for path in (baseline, candidate))
    if not before.configurations:
        raise UserError(f"There are no finished runs in the baseline {baseline}.")
    values = {name: _tolerance(name, given, before) for name, given in tolerances.items()}
    found = compare(before, after, values.pop("", DEFAULT_TOLERANCE), values)
    regressions = [_regression(check) for check in found.checks if check.is_regression]
    return Verdict(found.checks, list(dict.fromkeys(found.notes)), regressions + found.problems)


def _tolerance(name: str, given: Any, baseline: Side) -> float:
    known = {n for one in baseline.configurations for n in one.first if metric_named(n)}
    known |= {"auroc" for n in known if n.startswith("auroc_")}
    if name and name not in known:
        raise UserError(
            f"--tolerance cannot check {name}. Choose from: {', '.join(sorted(known))}."
        )
    try:
        value = float(given)
    except ValueError:
        value = math.nan
    if not value >= 0:
        text = f"{name}={given}".removeprefix("=")
        raise UserError(f"--tolerance {text} is not valid. Write 0.02, or nll=0.05.")
    return value


def _regression(check: Check) -> str:
    text = check.metric.text
    return (
        f"{check.label}: {check.metric.name} went from {text(check.before)} to {text(check.after)}"
        f", beyond seed noise ({text(check.noise)}) and the tolerance ({check.tolerance:g})."
    )
