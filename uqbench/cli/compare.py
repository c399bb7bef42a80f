"""`uqbench compare BASELINE CANDIDATE`: a gate for CI."""

import math
from argparse import ArgumentParser
from pathlib import Path

from uqbench.reporting.gate.checks import DEFAULT_TOLERANCE, Check, compare, metric_named
from uqbench.reporting.gate.sides import Side, read_side
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, show_table


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench compare",
        description="Exit with 1 if a method's error, nll, calibration or AUROC is worse than in "
        "the baseline by more than both seed noise and a tolerance, or if a run is missing or "
        "failed.",
    )
    for side in ("baseline", "candidate"):
        parser.add_argument(side, metavar=side.upper(), help="an output folder, or its results.csv")
    parser.add_argument(
        "--tolerance",
        action="append",
        default=[],
        metavar="[METRIC=]VALUE",
        help=f"the loss to accept (default: {DEFAULT_TOLERANCE}), which for rmse and crps is a "
        "share. With a metric's name, it is in that metric's unit. Repeat it for several metrics. "
        "Naming a further one, such as brier or latency_ms, checks it too",
    )
    args = parser.parse_args(arguments)
    baseline, candidate = (
        read_side(Path(path).expanduser()) for path in (args.baseline, args.candidate)
    )
    if not baseline.configurations:
        raise UserError(f"There are no finished runs in the baseline {args.baseline}.")
    tolerances = dict(_tolerance(text, baseline) for text in args.tolerance)
    result = compare(baseline, candidate, tolerances.pop("", DEFAULT_TOLERANCE), tolerances)

    if result.checks:
        header = ["method", "metric", "baseline", "candidate", "allowed", ""]
        show_table(header, map(_row, result.checks))
        say("")
    for note in dict.fromkeys(result.notes):
        say(f"Note: {note}")
    problems = [_regression(check) for check in result.checks if check.is_regression]
    for problem in problems + result.problems:
        say(f"FAIL: {problem}", "red")
    if problems or result.problems:
        return 1
    say(f"No regression in {len(result.checks)} checks.", "green")
    return 0


def _tolerance(text: str, baseline: Side) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    known = {n for one in baseline.configurations for n in one.first if metric_named(n)}
    known |= {"auroc" for n in known if n.startswith("auroc_")}
    if name and name not in known:
        raise UserError(
            f"--tolerance cannot check {name}. Choose from: {', '.join(sorted(known))}."
        )
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not value >= 0:
        raise UserError(f"--tolerance {text} is not valid. Write 0.02, or nll=0.05.")
    return name, value


def _row(check: Check) -> list[str]:
    figures = map(check.metric.text, (check.before, check.after, check.allowed))
    return [check.label, check.metric.name, *figures, "WORSE" if check.is_regression else "ok"]


def _regression(check: Check) -> str:
    text = check.metric.text
    return (
        f"{check.label}: {check.metric.name} went from {text(check.before)} to {text(check.after)}"
        f", beyond seed noise ({text(check.noise)}) and the tolerance ({check.tolerance:g})."
    )
