"""One ranking over several data sets, by mean rank (Demšar, 2006)."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from uqbench.reporting.board import Board
from uqbench.reporting.decisions import GOALS, Decision, decisions
from uqbench.reporting.departures import footnotes, with_dagger
from uqbench.reporting.grouping import Entry, grouped
from uqbench.reporting.groups import TextTable
from uqbench.reporting.labels import TUNED
from uqbench.reporting.standings import Standing
from uqbench.reporting.statistics import ALPHA

ABOUT = (
    "Each row's mean rank over the data sets, where 1 is best, with an interval for data sets like "
    "these. Two rows differ if their intervals do not overlap (Nemenyi's test), which takes many "
    "data sets. The count says how often a row is the best, or tied with it."
)


class Place(NamedTuple):
    label: str
    rank: float
    low: float
    high: float
    standing: Standing
    leads: int  # on so many data sets
    departures: list[str]  # from its paper, on any of them


class Overall(NamedTuple):
    goal: str
    title: str
    datasets: list[str]
    places: list[Place]  # from the best on
    left_out: list[str]  # rows that are not on every leaderboard

    @property
    def table(self) -> TextTable:
        rows = []
        for label, rank, low, high, standing, leads, departures in self.places:
            interval, count = f"{low:.1f} to {high:.1f}", f"{leads} of {len(self.datasets)}"
            rows.append([with_dagger(label, departures), f"{rank:.2f}", interval, standing, count])
        notes = footnotes({place.label: place.departures for place in self.places})
        header = ["Method", "Mean rank", "95% interval", "Standing", "Best or tied on"]
        return TextTable(header, rows, notes)


def overall_rankings(boards: Sequence[Board]) -> Iterator[Overall]:
    """A data set counts once, by its leaderboard with the most runs. Only test results count."""
    tested = [b for b in boards if b.first.record.evaluate == "test" and len(b.entries) > 1]
    fullest = [
        max(alike, key=lambda board: sum(len(entry.runs) for entry in board.entries))
        for alike in grouped(tested, lambda board: board.first.record.dataset)
    ]
    tasks = grouped(fullest, lambda board: board.lineup.plain.name)
    for of_task, goal in product(tasks, GOALS):
        of_goal = [each for board in of_task for each in decisions(board) if each.goal == goal]
        counts = Counter(_label(entry) for each in of_goal for entry in each.cells)
        shared = sorted(label for label, count in counts.items() if count == len(of_goal))
        if len(of_goal) > 1 and len(shared) > 1:
            datasets = [each.board.first.record.dataset for each in of_goal]
            left_out = sorted(counts.keys() - shared)
            is_second = len(tasks) > 1 and of_goal[0].board.lineup.plain.has_unit
            title = of_goal[0].title + ", for numeric targets" * (is_second and goal != GOALS[0])
            yield Overall(goal, title, datasets, _places(of_goal, shared), left_out)


def _label(entry: Entry) -> str:
    """A leaderboard that is tuned throughout leaves the mark out."""
    label, method = entry.label, entry.first.record.title
    is_marked = TUNED in label or not entry.first.trials
    return label if is_marked else label.replace(method, f"{method} {TUNED}", 1)


def _places(of_goal: Sequence[Decision], labels: list[str]) -> list[Place]:
    from scipy.stats import rankdata, studentized_range  # slow to import

    by_label = [{_label(entry): cell for entry, cell in each.cells.items()} for each in of_goal]
    cells = [[found[label] for label in labels] for found in by_label]  # [data sets, rows]
    losses = [[round(cell.metric.loss(cell.estimate.mean), 9) for cell in row] for row in cells]
    ranks, count = rankdata(losses, axis=1).mean(axis=0), len(labels)
    spread = math.sqrt(count * (count + 1) / 12 / len(of_goal))
    reach = float(studentized_range.ppf(1 - ALPHA, count, np.inf)) * spread / 2
    places = []
    for column in np.argsort(ranks, kind="stable"):
        rank, gap = float(ranks[column]), ranks[column] - ranks.min()
        standing: Standing = "best" if not gap else "behind" if gap > 2 * reach else "unsettled"
        bounds = max(rank - reach, 1), min(rank + reach, count)
        leads = sum(row[column].leads for row in cells)
        entries = (e for each in of_goal for e in each.cells if _label(e) == labels[column])
        departures = list(dict.fromkeys(what for entry in entries for what in entry.departures))
        places.append(Place(labels[column], rank, *bounds, standing, leads, departures))
    return places
