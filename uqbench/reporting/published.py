"""Our figures beside the published ones that a preset carries."""

import numpy as np

from uqbench.core.one_standard_error import standard_error
from uqbench.core.roles import Role, split_title
from uqbench.reporting.board import Board
from uqbench.reporting.runs import Run
from uqbench.reporting.text_table import TextTable


def published_table(board: Board) -> TextTable | None:
    """Tabulate each published figure of a test leaderboard's rows beside ours, if there is any."""
    if board.first.record.evaluate != "test":
        return None
    rows, sources = [], []
    for entry in board.entries:
        record = next((run.record for run in entry.runs if run.record.published), None)
        if record is None:
            continue
        runs = [preset_metrics(run) for run in entry.runs]
        for metric, published in record.published.items():
            if not all(metric in figures for figures in runs):
                continue
            mean, error = mean_and_error([figures[metric] for figures in runs])
            ours = f"{mean:.4f}" if error is None else f"{mean:.4f} ± {error:.4f}"
            rows.append([entry.heading, metric, ours, f"{published:g}", f"{mean - published:+.4f}"])
            sources.append(record.published_by)
    if not rows:
        return None
    note = (
        "Ours are means with their standard errors over the runs. The source is "
        f"{'; '.join(dict.fromkeys(sources))}."
    )
    return TextTable(["Method", "Metric", "Ours", "Published", "Difference"], rows, [note])


def mean_and_error(values: list[float]) -> tuple[float, float | None]:
    """Return the mean and its standard error, as papers give it. One value has no error."""
    error = standard_error(np.array(values), ddof=1) if len(values) > 1 else None
    return float(np.mean(values)), error


def preset_metrics(run: Run) -> dict[str, float]:
    """Return a run's metrics as presets name them: as in results.csv, or as METRIC_OODSET."""
    return run.record.metrics | {
        f"{row.metric}_{split_title(row.split)}": row.value
        for row in run.content.metrics()
        if Role.of(row.split) is Role.OOD and row.score == run.record.ood_score
    }
