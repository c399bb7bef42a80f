"""`uqbench drift RUN_DIR INPUT`: exit 1 if new inputs differ from the training data."""

import math

from uqbench.cli.stored_model import model_parser, opened
from uqbench.metrics.drift import Change
from uqbench.system.terminal import say, say_wrapped, show_table, warn
from uqbench.system.wording import abridged, counted, figure, in_words

_MOST_SHOWN = 20
_FEW_INPUTS = 100


def main(arguments: list[str]) -> int:
    args = model_parser(
        "drift",
        "Compare new inputs with a run's training data, column by column and by the model's "
        "scores, and exit with 1 if they differ. Labels in the input are used too.",
    ).parse_intermixed_args(arguments)
    from uqbench.serve.drift import drift_of  # torch, which --help need not wait for

    drift = drift_of(opened(args), args.input.expanduser())
    for note in drift.notes:
        warn(note)
    if moved := [change for change in drift._changes if change.moved]:
        header = ["what moved", "its clearest change", "share", "mean", "effect", "p"]
        show_table(header, map(_row, moved[:_MOST_SHOWN]))
        say("")
        say_wrapped(
            "Each pair ends with the new inputs. For a column it starts with the training data, "
            "and for scores, predictions and labels with the run's held-out examples. The effect "
            "is Cohen's h of the shares: 0.2 is small and 0.8 large. p allows for all tests.",
            "dim",
        )
        say("")
    if drift.metrics:
        before = {name: figure(value) for name, value in drift._before.items()}
        rows = ([name, before.get(name, ""), figure(now)] for name, now in drift.metrics.items())
        show_table(["with labels", "in the run", "new"], rows)
        say("")
    elif drift.estimated:
        name, (value, low, high) = min(drift.estimated), map(figure, drift.estimated.values())
        say_wrapped(
            f"Expected {name} on these inputs: {value} (95% interval {low} to {high}). This "
            "assumes that only the mix of inputs has changed, and not the right answer for a "
            "given one."
        )
        say("")
    tested = f"{counted(drift.size, 'input')} and {counted(len(drift._changes), 'test')}"
    if moved:
        say_wrapped(f"Drift, in {tested}: {in_words(drift.moved, 8)} moved.", "red")
        return 1
    caveat = " So few inputs show only large changes." * (drift.size < _FEW_INPUTS)
    say(f"No drift found, in {tested}.{caveat}", "green")
    return 0


def _row(change: Change) -> list[str]:
    means = f"{change.mean_before:,.4g} to {change.mean_now:,.4g}"
    return [
        abridged(change.name),
        change.event,
        f"{change.before:.1%} to {change.now:.1%}",
        "" if math.isnan(change.mean_before + change.mean_now) else means,
        f"{change.effect:.2f}",
        "< 0.001" if change.p < 0.001 else f"{change.p:.3f}",
    ]
