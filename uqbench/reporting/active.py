"""Active learning over seeds: each row's curve, and the labels that it needs to reach a level."""

import math
from typing import NamedTuple

import numpy as np

from uqbench.reporting.board import Board
from uqbench.reporting.grouping import Entry
from uqbench.reporting.groups import TextTable, with_interval
from uqbench.reporting.metrics import Metric
from uqbench.reporting.statistics import reach_of


class Curve(NamedTuple):
    labels: np.ndarray  # [rounds]
    values: np.ndarray  # [runs, rounds]

    @classmethod
    def of(cls, entry: Entry, metric: Metric) -> "Curve":
        runs = [run.folder.rounds() for run in entry.runs]
        labels = np.array([row["labels"] for row in runs[0]])
        values = [
            np.interp(labels, [row["labels"] for row in rows], [row[metric.name] for row in rows])
            for rows in runs
        ]
        return cls(labels, np.array(values))


def rounds_table(board: Board) -> TextTable | None:
    """The level is the best that every run reaches, so that no row lacks a figure."""
    if not board.first.budget:
        return None
    plain, loss = board.lineup.plain, board.lineup.main
    curves = {entry: Curve.of(entry, plain) for entry in board.entries}
    level = max(plain.loss(curve.values).min(axis=1).max() for curve in curves.values())
    counts, rows = (board.first.budget // 3, 2 * board.first.budget // 3, board.first.budget), []
    tops = [1 if plain.is_fraction else math.inf] * len(counts) + [math.inf] * 2
    for entry, (labels, values) in curves.items():
        columns = [np.array([np.interp(count, labels, run) for run in values]) for count in counts]
        columns += [Curve.of(entry, loss).values[:, -1]]
        columns += [labels[(plain.loss(values) <= level).argmax(axis=1)]]
        rows.append([entry.heading, *map(_text, columns, tops)])
    header = ["Method", *(f"{plain.title} at {count:,}" for count in counts)]
    header += [f"{loss.title} at {counts[-1]:,}", f"Labels to reach {plain.text(abs(level))}"]
    has_seeds = any(len(entry.runs) > 1 for entry in curves)
    notes = ["In brackets is a 95% interval over the seeds."] * has_seeds
    return TextTable(header, rows, notes)


def _text(values: np.ndarray, top: float) -> str:
    mean, reach = float(values.mean()), float(reach_of(values))
    text = with_interval(mean, max(mean - reach, 0), min(mean + reach, top))
    return text if len(values) > 1 else text.partition(" (")[0]
