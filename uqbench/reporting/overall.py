"""Rankings over several data sets: mean ranks (Demšar, 2006), and gains over the baseline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqbench.reporting.board import Board
from uqbench.reporting.decisions import TITLES
from uqbench.reporting.departures import footnotes, with_dagger
from uqbench.reporting.groups import TextTable
from uqbench.reporting.metrics import OF_A_TARGET, OF_CLASSES, Lineup, Margins, Metric, any_metric
from uqbench.reporting.results import Result, results_of
from uqbench.reporting.standings import Standing
from uqbench.reporting.statistics import ALPHA, reach_of
from uqbench.system.wording import in_words

ABOUT = (
    "A rank of 1 is best. Two rows differ if the intervals of their mean ranks do not overlap "
    "(Nemenyi's test). The gain over the baseline is a geometric mean, or for AUROC a mean in "
    "points, with a 95% interval for data sets like these. A row ranks last where it has no "
    "result, and is left out if it lacks more than half."
)
_SIZES, _LEAST_OF_A_SIZE = ("small", "medium", "large"), 3


class Gain(NamedTuple):
    """Over the baseline, in per cent, or for AUROC in points."""

    mean: float
    low: float
    high: float
    wins: float  # the share of the data sets on which it beats the baseline
    unit: str

    def __str__(self) -> str:
        return f"{self.mean:+.1f}{self.unit} ({self.low:+.1f} to {self.high:+.1f})"


class Place(NamedTuple):
    label: str
    rank: float
    low: float
    high: float
    standing: Standing
    leads: int  # on so many data sets it has the best mean, or one within the margin
    departures: list[str]  # from its paper, on any of them
    gain: Gain | None
    seconds: float | None  # to train and fit, as a geometric mean
    missing: int


@dataclass(frozen=True, eq=False)
class Overall:
    goal: str
    title: str
    metric: Metric
    baseline: str
    results: Sequence[Result]  # those that have the metric
    margins: Margins

    @cached_property
    def by_cell(self) -> dict[tuple[str, str], list[Result]]:
        """The splits, by data set and label."""
        found = defaultdict(list)
        for result in self.results:
            found[result.dataset, result.label].append(result)
        return found

    @cached_property
    def datasets(self) -> list[str]:
        """From the smallest on."""
        sizes = {result.dataset: result.test_rows for result in self.results}
        return sorted(sizes, key=lambda name: (sizes[name], name))

    @cached_property
    def _counts(self) -> dict[str, int]:
        labels = [label for _, label in self.by_cell]
        return {label: labels.count(label) for label in sorted(set(labels))}

    @cached_property
    def labels(self) -> list[str]:
        return [label for label in self._counts if label not in self.left_out]

    @cached_property
    def left_out(self) -> list[str]:
        return [name for name, n in self._counts.items() if n < max(len(self.datasets) / 2, 2)]

    def means(self, name: str) -> np.ndarray:
        """[data sets, rows], with NaN where there is no result."""
        cells = (self.by_cell.get((d, label), ()) for d in self.datasets for label in self.labels)
        found = [np.mean([r.values.get(name, np.nan) for r in cell] or np.nan) for cell in cells]
        return np.reshape(found, (len(self.datasets), len(self.labels)))

    @cached_property
    def _losses(self) -> np.ndarray:
        return self.metric.loss(self.means(self.metric.name))

    @cached_property
    def ranks(self) -> np.ndarray:
        from scipy.stats import rankdata  # slow to import

        return rankdata(np.where(np.isnan(self._losses), np.inf, self._losses).round(9), axis=1)

    @cached_property
    def leading(self) -> np.ndarray:
        """Whether each mean is within the margin of its data set's best."""
        best = np.fmin.reduce(self._losses, axis=1)
        limits = [value + self.margins.of(self.metric, value) for value in best.tolist()]
        return self._losses <= np.array(limits)[:, None]

    @cached_property
    def critical_difference(self) -> float:
        from scipy.stats import studentized_range

        count = len(self.labels)
        spread = math.sqrt(count * (count + 1) / 12 / len(self.datasets))
        return float(studentized_range.ppf(1 - ALPHA, count, np.inf)) * spread

    @cached_property
    def places(self) -> list[Place]:
        """From the best on."""
        ranks, reach, places = self.ranks.mean(axis=0), self.critical_difference / 2, []
        for k in np.argsort(ranks, kind="stable").tolist():
            label, rank, gap = self.labels[k], float(ranks[k]), ranks[k] - ranks.min()
            standing: Standing = "best" if not gap else "behind" if gap > 2 * reach else "unsettled"
            departures = [d for r in self.results if r.label == label for d in r.departures]
            times = (times := self.means("seconds")[:, k])[times > 0]
            places.append(
                Place(
                    label,
                    rank,
                    max(rank - reach, 1),
                    min(rank + reach, len(ranks)),
                    standing,
                    int(self.leading[:, k].sum()),
                    list(dict.fromkeys(departures)),
                    self.gain(label, self.baseline),
                    math.exp(np.log(times).mean()) if len(times) else None,
                    int(np.isnan(self._losses[:, k]).sum()),
                )
            )
        return places

    def gain(self, label: str, over: str) -> Gain | None:
        if over not in self.labels or label == over:
            return None
        ours, theirs = self._losses[:, [self.labels.index(label), self.labels.index(over)]].T
        ours, theirs = (side[np.isfinite(ours + theirs)] for side in (ours, theirs))
        if len(ours) < 2:
            return None
        if self.metric.larger_is_better:
            gaps = theirs - ours
        else:
            # A ratio of two losses that hardly matter would outweigh all the others.
            least = [self.margins.of(self.metric, loss) or 1e-12 for loss in theirs.tolist()]
            gaps = np.log(np.maximum(theirs, least) / np.maximum(ours, least))
        ends = gaps.mean() + np.array([0, -1, 1]) * reach_of(gaps)
        in_points = self.metric.larger_is_better
        mean, low, high = (100 * (ends if in_points else -np.expm1(-ends))).tolist()
        wins = float(np.mean(np.sign(gaps.round(9)) + 1) / 2)
        return Gain(mean, low, high, wins, "" if in_points else "%")

    @property
    def table(self) -> TextTable:
        gains = [f"Gain over {self.baseline}", "Wins"] * (self.baseline in self.labels)
        rows = [
            [
                with_dagger(p.label, p.departures),
                f"{p.rank:.1f} ({p.low:.1f} to {p.high:.1f})",
                p.standing,
                f"{p.leads} of {len(self.datasets)}",
                *((str(p.gain), f"{p.gain.wins:.0%}") if p.gain else [""] * len(gains)),
                f"{float(f'{p.seconds:.2g}'):,g}" if p.seconds else "",
            ]
            for p in self.places
        ]
        notes = footnotes({place.label: place.departures for place in self.places})
        notes += [
            f"{p.label} has no result on {p.missing} of them." for p in self.places if p.missing
        ]
        notes += [f"Left out, for want of results: {', '.join(self.left_out)}."] * bool(
            self.left_out
        )
        header = ["Method", "Mean rank", "Standing", "Near the best on"]
        return TextTable([*header, *gains, "Seconds"], rows, notes)

    @property
    def verdict(self) -> str:
        best, *others = self.places
        said = f"{best.label} has the best mean rank, {best.rank:.1f} of {len(self.places)}."
        if rivals := [place.label for place in others if place.standing != "behind"]:
            said += f" These {len(self.datasets)} data sets cannot tell it from {in_words(rivals)}."
        if best.gain:
            said += f" It beats {self.baseline} on {best.gain.wins:.0%} of them."
        return said

    @property
    def by_size(self) -> TextTable | None:
        """The mean ranks on each third of the data sets."""
        if len(self.datasets) < _LEAST_OF_A_SIZE * len(_SIZES):
            return None
        sizes, rows = {result.dataset: result.test_rows for result in self.results}, []
        thirds = np.array_split(np.arange(len(self.datasets)), len(_SIZES))
        for name, third in zip(_SIZES, thirds, strict=True):
            ranks, ends = self.ranks[third].mean(axis=0), (self.datasets[k] for k in third[[0, -1]])
            best = (
                f"{self.labels[k]} ({ranks[k]:.1f})" for k in np.argsort(ranks, kind="stable")[:3]
            )
            rows.append([name, " to ".join(f"{sizes[end]:,}" for end in ends), ", ".join(best)])
        return TextTable(["Data sets", "Test rows", "Best mean ranks"], rows, [])


def by_task(results: Sequence[Result]) -> Iterator[tuple[Lineup, list[Result]]]:
    """Of the tasks that have several data sets."""
    for lineup in (OF_CLASSES, OF_A_TARGET):
        found = [result for result in results if lineup.plain.name in result.values]
        if len({result.dataset for result in found}) > 1:
            yield lineup, found


def ranking_by(
    metric: Metric,
    lineup: Lineup,
    results: Sequence[Result],
    margins: Margins,
    baseline: str | None = None,
    goal: str = "",
    title: str = "",
) -> Overall:
    having = [result for result in results if metric.name in result.values]
    return Overall(
        goal, title or metric.title, metric, baseline or lineup.baseline, having, margins
    )


def overall_rankings(
    results: Sequence[Result], margins: Margins, baseline: str | None = None
) -> Iterator[Overall]:
    for lineup, found in by_task(results):
        split = ", on validation data" * (found[0].evaluate == "val")
        end = ", for numeric targets" * (has_unit := lineup.plain.has_unit) + split
        first = ("Forecasts to rely on" if has_unit else TITLES["probabilities"]) + split
        goals = {"probabilities": (first, lineup.main)}
        for name in [n for n in ("near", "far") if any(f"auroc_{n}" in r.values for r in found)]:
            goals[f"ood_{name}"] = f"{TITLES['ood']}, {name}{end}", any_metric(f"auroc_{name}")
        if len(goals) == 1:
            goals["ood"] = TITLES["ood"] + end, any_metric("auroc")
        goals["deferral"] = TITLES["deferral"] + end, lineup.deferral
        for goal, (title, metric) in goals.items():
            ranking = ranking_by(metric, lineup, found, margins, baseline, goal, title)
            if len(ranking.datasets) > 1 and len(ranking.labels) > 1:
                yield ranking


def rankings_of(boards: Sequence[Board]) -> list[Overall]:
    if len({board.first.record.dataset for board in boards}) < 2:
        return []
    return list(overall_rankings(results_of(boards), boards[0].margins))
