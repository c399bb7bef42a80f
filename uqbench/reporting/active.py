"""Active learning: each row's learning curve, and how many labels it needs to reach a level."""

import math
from typing import NamedTuple

import numpy as np

from uqbench.reporting.board import Board
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import Metric
from uqbench.reporting.statistics import t_half_width
from uqbench.reporting.text_table import TextTable, format_mean, format_with_interval


class LearningCurve(NamedTuple):
    """A metric of each of a row's runs, as the number of labels grows."""

    label_counts: np.ndarray  # [rounds]
    values: np.ndarray  # [runs, rounds]

    def at(self, label_count: int) -> np.ndarray:
        """Return each run's value at a number of labels, interpolated between its rounds."""
        return np.array([np.interp(label_count, self.label_counts, run) for run in self.values])


def learning_curve(entry: Entry, metric: Metric) -> LearningCurve:
    """Return a row's curve, with all its runs interpolated to the rounds of the first."""
    runs = [run.content.rounds() for run in entry.runs]
    label_counts = np.array([row["labels"] for row in runs[0]])
    values = []
    for rounds in runs:
        run_counts = np.array([row["labels"] for row in rounds])
        run_values = np.array([row[metric.name] for row in rounds])
        values.append(np.interp(label_counts, run_counts, run_values))
    return LearningCurve(label_counts, np.array(values))


def rounds_table(board: Board) -> TextTable | None:
    """Tabulate each row after each third of the budget, and the labels that it needs for a level.

    The level is the best that every run reaches, so that no row lacks a figure.
    """
    budget = board.first.budget
    if not budget:
        return None
    metric, main = board.task_metrics.point, board.task_metrics.main
    curves = {entry: learning_curve(entry, metric) for entry in board.entries}
    level = max(metric.loss(curve.values).min(axis=1).max() for curve in curves.values())
    counts = (budget // 3, 2 * budget // 3, budget)
    ceiling = 1 if metric.is_fraction else math.inf

    rows = []
    for entry, curve in curves.items():
        first_round_at_level = (metric.loss(curve.values) <= level).argmax(axis=1)
        first_count = curve.label_counts[0]
        rows.append(
            [
                entry.heading,
                *(_mean_over_runs(curve.at(count), ceiling=ceiling) for count in counts),
                _mean_over_runs(learning_curve(entry, main).values[:, -1]),
                _mean_over_runs(curve.label_counts[first_round_at_level], first_count, budget),
            ]
        )
    header = [
        "Method",
        *(f"{metric.title} at {count:,}" for count in counts),
        f"{main.title} at {budget:,}",
        f"Labels to reach {metric.text(abs(level))}",
    ]
    has_intervals = any(len(entry.runs) > 1 for entry in board.entries)
    notes = ["In brackets is a 95% interval over the seeds."] if has_intervals else []
    terms = dict.fromkeys(header[1:-1], "Its mean with so many labels.")
    terms[header[-1]] = "The labels that it needs for the best level that every run reaches."
    return TextTable(header, rows, notes, terms)


def _mean_over_runs(values: np.ndarray, floor: float = 0, ceiling: float = math.inf) -> str:
    mean = float(values.mean())
    half_width = float(t_half_width(values))
    high = min(mean + half_width, ceiling)
    if len(values) == 1:
        return format_mean(mean, high)
    return format_with_interval(mean, max(mean - half_width, floor), high)
