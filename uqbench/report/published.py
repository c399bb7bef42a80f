"""Our figures beside the published ones that a preset carries."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uqbench.core.roles import Role, title_of
from uqbench.report.board import Board
from uqbench.report.runs import Run

HEADER = ["Method", "Metric", "Ours", "Published", "Difference"]


class PublishedFigure(NamedTuple):
    label: str
    metric: str
    ours: float
    error: float | None  # the standard error over the runs, as papers give it
    theirs: float
    source: str

    @property
    def texts(self) -> list[str]:
        spread = "" if self.error is None else f" ± {self.error:.4f}"
        figures = f"{self.ours:.4f}{spread}", f"{self.theirs:g}", f"{self.ours - self.theirs:+.4f}"
        return [self.label, self.metric, *figures]


def beside_published(board: Board) -> list[PublishedFigure]:
    return list(_rows(board)) if board.first.record.evaluate == "test" else []


def about(rows: list[PublishedFigure]) -> str:
    sources = "; ".join(dict.fromkeys(row.source for row in rows))
    return f"Ours are means with their standard errors over the runs. The source is {sources}."


def _rows(board: Board) -> Iterator[PublishedFigure]:
    for entry in board.entries:
        record = next((run.record for run in entry.runs if run.record.published), None)
        if record is None:
            continue
        figures = [figures_of(run) for run in entry.runs]
        for metric, theirs in record.published.items():
            if all(metric in run for run in figures):
                ours = mean_and_error([run[metric] for run in figures])
                yield PublishedFigure(entry.heading, metric, *ours, theirs, record.published_by)


def mean_and_error(values: list[float]) -> tuple[float, float | None]:
    error = float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return float(np.mean(values)), error


def figures_of(run: Run) -> dict[str, float]:
    """The columns of results.csv, and each metric of detection as METRIC_SET."""
    return run.record.metrics | {
        f"{metric}_{title_of(split)}": value
        for split, score, metric, value in run.folder.metrics()
        if Role.of(split) is Role.OOD and score == run.record.ood_score
    }
