"""`uqbench drift RUN_DIR INPUT` exits with 1 if new inputs differ from the training data."""

import math
from typing import TYPE_CHECKING

from uqbench.cli.stored_model import load_model, model_parser
from uqbench.metrics.two_sample import Change
from uqbench.system.terminal import say, say_wrapped, show_table, warn
from uqbench.system.wording import abridged, counted, format_number, in_words

if TYPE_CHECKING:
    from uqbench.serve.drift import Drift

_MAX_CHANGES_SHOWN = 20
_FEW_INPUTS = 100


def main(arguments: list[str]) -> int:
    """Test the inputs that the arguments name for drift, and return the exit status."""
    parser = model_parser(
        "drift",
        "Compare new inputs with a run's training data, column by column and by the model's "
        "scores, and exit with 1 if they differ. Labels in the input are used too.",
    )
    args = parser.parse_intermixed_args(arguments)
    drift = load_model(args).drift(args.input.expanduser())

    for notice in drift.notices:
        warn(notice)
    if drift.moved:
        _show_changes([change for change in drift.changes if change.moved])
    if drift.metrics:
        _show_metrics(drift)
    elif drift.estimated:
        _show_estimate(drift.estimated)

    tested = f"{counted(drift.size, 'input')} and {counted(len(drift.changes), 'test')}"
    if drift.moved:
        say_wrapped(f"Drift, in {tested}: {in_words(drift.moved, 8)} moved.", "red")
        return 1
    verdict = f"No drift found, in {tested}."
    if drift.size < _FEW_INPUTS:
        verdict += " So few inputs show only large changes."
    say(verdict, "green")
    return 0


def _show_changes(changes: list[Change]) -> None:
    header = ["what moved", "its clearest change", "share", "mean", "effect", "p"]
    show_table(header, map(_row, changes[:_MAX_CHANGES_SHOWN]))
    say("")
    say_wrapped(
        "Each pair ends with the new inputs. For a column it starts with the training data, "
        "and for scores, predictions and labels with the run's held-out examples. The effect "
        "is Cohen's h of the shares: 0.2 is small and 0.8 large. p allows for all tests.",
        "dim",
    )
    say("")


def _row(change: Change) -> list[str]:
    has_means = not math.isnan(change.mean_before + change.mean_now)
    return [
        abridged(change.name),
        change.event,
        f"{change.before:.1%} to {change.now:.1%}",
        f"{change.mean_before:,.4g} to {change.mean_now:,.4g}" if has_means else "",
        f"{change.effect:.2f}",
        "< 0.001" if change.p < 0.001 else f"{change.p:.3f}",
    ]


def _show_metrics(drift: "Drift") -> None:
    before = {name: format_number(value) for name, value in drift.metrics_before.items()}
    rows = [
        [name, before.get(name, ""), format_number(value)] for name, value in drift.metrics.items()
    ]
    show_table(["with labels", "in the run", "new"], rows)
    say("")


def _show_estimate(estimated: dict[str, float]) -> None:
    name = "accuracy" if "accuracy" in estimated else "rmse"
    value, low, high = (format_number(estimated[name + suffix]) for suffix in ("", "_low", "_high"))
    say_wrapped(
        f"Expected {name} on these inputs: {value} (95% interval {low} to {high}). This assumes "
        "that only the mix of inputs has changed, and not the right answer for a given one."
    )
    say("")
