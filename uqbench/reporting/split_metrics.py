"""Each row's figures on each data set, from leaderboards or from a CSV file of earlier results."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from uqbench.reporting.board import Board, Cell
from uqbench.reporting.entries import Entry, group_by
from uqbench.reporting.measures import EVALUATED
from uqbench.reporting.runs import Run
from uqbench.results.labels import TUNED, Label
from uqbench.system.errors import readable

# The columns of figures in a CSV file of earlier results.
FIGURES = (
    "accuracy", "nll", "ece", "rmse", "crps", "aurc", "auroc", "auroc_near", "auroc_far", "fpr95",
    "seconds",
)  # fmt: skip
_CSV_FORMAT = ".4g"


@dataclass(frozen=True)
class SplitMetrics:
    """The metrics of one row on one split of a data set, as means over its seeds."""

    dataset: str
    examples_digest: str
    test_rows: int
    name: Label
    values: Mapping[str, float]
    departures: Sequence[str] = ()
    cells: Mapping[str, Cell] = field(default_factory=dict)  # an earlier result has none
    evaluate: str = "test"

    @property
    def label(self) -> str:
        return str(self.name)

    def as_row(self) -> dict[str, object]:
        """Return its row in a CSV file that `read_split_metrics` reads."""
        row: dict[str, object] = {
            "dataset": self.dataset,
            "examples": self.examples_digest,
            "test_rows": self.test_rows,
            "label": self.label,
        }
        for name in FIGURES:
            if name in self.values:
                row[name] = format(self.values[name], _CSV_FORMAT)
        row["departures"] = ";".join(self.departures)
        return row

    def without_time(self) -> "SplitMetrics":
        """Drop its seconds, which say nothing beside those of another machine."""
        values = {name: value for name, value in self.values.items() if name != "seconds"}
        return replace(self, values=values)

    def rounded(self) -> "SplitMetrics":
        """Round its values as a CSV file does, so that it ties with an equal earlier result."""
        values = {name: float(format(value, _CSV_FORMAT)) for name, value in self.values.items()}
        return replace(self, values=values)


def collect_split_metrics(
    boards: Sequence[Board], earlier: Sequence[SplitMetrics] = ()
) -> list[SplitMetrics]:
    """Collect the metrics that a ranking over data sets can compare.

    A data set counts by its test leaderboard with the most runs. The rows of its other ones join
    it, and then the earlier results, if they were tested on all the same examples. Validation
    leaderboards count where there is no other kind, and those of active learning never do.
    """
    boards = [board for board in boards if not board.first.budget]
    boards = [board for board in boards if board.first.record.evaluate == "test"] or boards
    splits = []
    for same_dataset in group_by(boards, lambda board: board.first.record.dataset):
        splits += _comparable_splits(same_dataset, earlier)
    if earlier:
        return [split.rounded() for split in splits]
    return splits


def read_split_metrics(file: Path) -> list[SplitMetrics]:
    """Read earlier results, such as those that uqbench comes with."""
    with readable(file, "a table of results"), file.open(newline="", encoding="utf-8") as stream:
        return [
            SplitMetrics(
                dataset=row["dataset"],
                examples_digest=row["examples"],
                test_rows=int(row["test_rows"]),
                name=Label((row["label"],)),
                values={name: float(row[name]) for name in FIGURES if row.get(name)},
                departures=[phrase for phrase in row.get("departures", "").split(";") if phrase],
            )
            for row in csv.DictReader(stream)
        ]


def _comparable_splits(
    boards: Iterable[Board], earlier: Sequence[SplitMetrics]
) -> list[SplitMetrics]:
    """Return the metrics of each row that has all the splits of a data set's largest board."""
    boards = sorted(boards, key=lambda board: -sum(len(entry.runs) for entry in board.entries))
    dataset = boards[0].first.record.dataset
    digests = {runs[0].examples_digest for runs in boards[0].entries[0].splits}
    rows = [list(_entry_splits(board, entry)) for board in boards for entry in board.entries]
    on_dataset = [split.without_time() for split in earlier if split.dataset == dataset]
    rows += group_by(on_dataset, lambda split: split.label)

    by_label: dict[str, list[SplitMetrics]] = {}
    for row in rows:
        matching = [split for split in row if split.examples_digest in digests]
        if {split.examples_digest for split in matching} == digests:
            by_label.setdefault(row[0].label, matching)
    return [split for row in by_label.values() for split in row]


def _entry_splits(board: Board, entry: Entry) -> Iterator[SplitMetrics]:
    name = entry.name
    if entry.first.trials and TUNED not in name.parts:  # a board of tuned rows leaves the mark out
        method, *rest = name.parts
        name = Label((method, TUNED, *rest))
    cells = {
        metric.name: column[entry] for metric, column in board.cells.items() if entry in column
    }
    if board.detection and board.detection.name in cells:
        cells["auroc"] = cells[board.detection.name]
    for runs in entry.splits:
        first = runs[0]
        yield SplitMetrics(
            dataset=first.record.dataset,
            examples_digest=first.examples_digest,
            test_rows=len(first.ids[EVALUATED]),
            name=name,
            values=_means_over_seeds(runs),
            departures=entry.departures,
            cells=cells,
            evaluate=first.record.evaluate,
        )


def _means_over_seeds(runs: Sequence[Run]) -> dict[str, float]:
    """Average each metric that all the runs have, and the seconds to train and fit."""
    seeds = []
    for run in runs:
        values = dict(run.all_metrics)
        if run.record.seconds:
            values["seconds"] = run.record.seconds["train"] + run.record.seconds["fit"]
        seeds.append(values)
    shared = [name for name in seeds[0] if all(name in values for values in seeds)]
    return {name: fmean(values[name] for values in seeds) for name in shared}
