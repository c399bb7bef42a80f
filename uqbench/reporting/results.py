"""Each row's figures on each data set, from leaderboards or from a CSV file of earlier results."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from uqbench.reporting.board import Board, Cell
from uqbench.reporting.grouping import Entry, grouped
from uqbench.reporting.labels import TUNED
from uqbench.reporting.measures import KNOWN
from uqbench.reporting.runs import Run
from uqbench.system.errors import readable

_KEYS = ("dataset", "examples", "test_rows", "label")
_DIGITS = ".4g"
FIGURES = (
    "accuracy", "nll", "ece", "rmse", "crps", "aurc", "auroc", "auroc_near", "auroc_far", "fpr95",
    "seconds",
)  # fmt: skip


@dataclass(frozen=True)
class Result:
    """Of one row on one split, as the mean over its seeds."""

    dataset: str
    examples: str  # as a `Run` has it
    test_rows: int
    label: str
    values: Mapping[str, float]
    departures: Sequence[str] = ()
    cells: Mapping[str, Cell] = field(default_factory=dict)  # of its leaderboard, if it has one
    evaluate: str = "test"

    def as_row(self) -> dict[str, object]:
        figures = {
            name: f"{self.values[name]:{_DIGITS}}" for name in FIGURES if name in self.values
        }
        keys = {key: getattr(self, key) for key in _KEYS}
        return keys | figures | {"departures": ";".join(self.departures)}

    def rounded(self) -> "Result":
        """As a CSV file has it, so that equal results tie."""
        values = {name: float(f"{value:{_DIGITS}}") for name, value in self.values.items()}
        return replace(self, values=values)


def results_of(boards: Sequence[Board], earlier: Iterable[Result] = ()) -> list[Result]:
    """A data set counts by its test leaderboard with the most runs.

    The rows of its other ones join it, and then the earlier results, if they were tested on all
    the same examples. Validation leaderboards count where there is no other kind.
    """
    whole = [board for board in boards if not board.first.budget]
    tested = [board for board in whole if board.first.record.evaluate == "test"] or whole
    results, earlier = [], list(earlier)
    for alike in grouped(tested, lambda board: board.first.record.dataset):
        alike.sort(key=lambda board: -sum(len(entry.runs) for entry in board.entries))
        name, splits = alike[0].first.record.dataset, alike[0].entries[0].splits
        wanted = {runs[0].examples for runs in splits}
        rows = [list(_of_entry(board, entry)) for board in alike for entry in board.entries]
        rows += grouped((each for each in earlier if each.dataset == name), lambda each: each.label)
        kept: dict[str, list[Result]] = {}
        for row in rows:
            if wanted <= {each.examples for each in row}:
                kept.setdefault(row[0].label, [each for each in row if each.examples in wanted])
        results += [each for row in kept.values() for each in row]
    return [each.rounded() for each in results] if earlier else results


def _of_entry(board: Board, entry: Entry) -> Iterator[Result]:
    # A leaderboard that is tuned throughout leaves the mark out.
    label, method = entry.label, entry.first.record.title
    if entry.first.trials and TUNED not in label:
        label = label.replace(method, f"{method} {TUNED}", 1)
    cells = {metric.name: of[entry] for metric, of in board.cells.items() if entry in of}
    cells |= {"auroc": cells[main.name]} if (main := board.detection) and main.name in cells else {}
    for runs in entry.splits:
        first, seeds = runs[0], list(map(_figures, runs))
        values = {n: fmean(s[n] for s in seeds) for n in seeds[0] if all(n in s for s in seeds)}
        about = first.record.dataset, first.examples, len(first.ids[KNOWN]), label
        yield Result(*about, values, entry.departures, cells, first.record.evaluate)


def _figures(run: Run) -> dict[str, float]:
    seconds = run.record.seconds
    return run.stored | ({"seconds": seconds["train"] + seconds["fit"]} if seconds else {})


def read_results(file: Path) -> list[Result]:
    with readable(file, "a table of results"), file.open(newline="", encoding="utf-8") as stream:
        return [
            Result(
                row["dataset"],
                row["examples"],
                int(row["test_rows"]),
                row["label"],
                {name: float(row[name]) for name in FIGURES if row.get(name)},
                list(filter(None, row.get("departures", "").split(";"))),
            )
            for row in csv.DictReader(stream)
        ]
