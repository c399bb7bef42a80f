"""Our figures beside the published ones that a preset carries."""

import numpy as np

from uqbench.core.roles import Role, title_of
from uqbench.reporting.board import Board
from uqbench.reporting.groups import TextTable
from uqbench.reporting.runs import Run


def beside_published(board: Board) -> TextTable | None:
    rows, sources = [], dict[str, None]()
    for entry in board.entries if board.first.record.evaluate == "test" else ():
        record = next((run.record for run in entry.runs if run.record.published), None)
        if record is None:
            continue
        figures = [figures_of(run) for run in entry.runs]
        for metric, theirs in record.published.items():
            if all(metric in run for run in figures):
                mean, error = mean_and_error([run[metric] for run in figures])
                ours = f"{mean:.4f}" + ("" if error is None else f" ± {error:.4f}")
                rows.append([entry.heading, metric, ours, f"{theirs:g}", f"{mean - theirs:+.4f}"])
                sources[record.published_by] = None
    note = (
        "Ours are means with their standard errors over the runs. The source is "
        f"{'; '.join(sources)}."
    )
    header = ["Method", "Metric", "Ours", "Published", "Difference"]
    return TextTable(header, rows, [note]) if rows else None


def mean_and_error(values: list[float]) -> tuple[float, float | None]:
    """The standard error over the runs, as papers give it."""
    error = float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return float(np.mean(values)), error


def figures_of(run: Run) -> dict[str, float]:
    """The columns of results.csv, and each metric of detection as METRIC_SET."""
    return run.record.metrics | {
        f"{metric}_{title_of(split)}": value
        for split, score, metric, value in run.folder.metrics()
        if Role.of(split) is Role.OOD and score == run.record.ood_score
    }
