"""`uqbench compare BASELINE CANDIDATE` fails if a method has become worse, for use in CI."""

from argparse import ArgumentParser

from uqbench.reporting.gate.verdict import DEFAULT_TOLERANCE, Check, compare_paths
from uqbench.system.terminal import say, show_table


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench compare",
        description="Exit with 1 if a method's error, nll, calibration or AUROC is worse than in "
        "the baseline by more than both seed noise and a tolerance, or if a run is missing or "
        "failed. Shifted test sets are checked too.",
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
        "Naming a further one, such as coverage or latency_ms, checks it too",
    )
    args = parser.parse_args(arguments)
    tolerances = {}
    for argument in args.tolerance:
        metric, _, value = argument.rpartition("=")  # the metric is empty for the default
        tolerances[metric] = value
    verdict = compare_paths(args.baseline, args.candidate, tolerances)

    if verdict.checks:
        header = ["method", "metric", "baseline", "candidate", "allowed", ""]
        show_table(header, map(_row, verdict.checks))
        say("")
    for note in verdict.notes:
        say(f"Note: {note}")
    for failure in verdict.failures:
        say(f"FAIL: {failure}", "red")
    if verdict.failures:
        return 1
    say(f"No regression in {len(verdict.checks)} checks.", "green")
    return 0


def _row(check: Check) -> list[str]:
    figures = map(check.metric.text, (check.before, check.after, check.allowed))
    return [check.label, check.metric.name, *figures, "WORSE" if check.is_regression else "ok"]
