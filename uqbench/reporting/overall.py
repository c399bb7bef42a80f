"""Rankings over several data sets: mean ranks (Demšar, 2006), and gains over the baseline."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqbench.reporting.board import Board
from uqbench.reporting.decisions import goal_title
from uqbench.reporting.departures import footnotes, with_dagger
from uqbench.reporting.metrics import (
    CLASSIFICATION,
    REGRESSION,
    Margins,
    Metric,
    TaskMetrics,
    metric_by_name,
)
from uqbench.reporting.split_metrics import SplitMetrics, collect_split_metrics
from uqbench.reporting.standings import Standing
from uqbench.reporting.statistics import ALPHA, t_half_width
from uqbench.reporting.text_table import TextTable
from uqbench.results.labels import Label
from uqbench.system.wording import counted, in_words

TERMS = {
    "Mean rank": (
        "Its rank on each data set, averaged, where 1 is best and a missing result is last. Two "
        "methods differ if the intervals in brackets do not overlap (Nemenyi's test)."
    ),
    "Standing": (
        "“best” has the best mean rank, “behind” differs from it, and “unsettled” cannot be told "
        "from it by these data sets."
    ),
    "Near the best on": "The data sets on which its gap to the best is too small to matter.",
    "Gain": (
        "How much lower its loss is than the baseline's (a geometric mean), or by how many points "
        "its AUROC is higher, with a 95% interval for data sets like these. Two losses that are "
        "both too small to matter count as a tie."
    ),
    "Wins": "The share of the data sets on which it beats the baseline. A tie counts half.",
    "Seconds": "Its typical time to train and fit (a geometric mean).",
}
LEGEND = " ".join(f"{name}: {text[0].lower()}{text[1:]}" for name, text in TERMS.items())
_PUBLISHED_NOTE = (
    "Published rows come with uqbench, and were tested on the same examples as yours. Their times "
    "are left out, since they come from another machine."
)
# Published rows whose labels are not the names of methods.
_PUBLISHED_ROWS = {
    "choose": "The model that “uqbench choose” builds, from all examples that are not for testing.",
    "softmax_all_rows": "The plain network, given the same examples as “choose”.",
    "gaussian_all_rows": "The plain network for numbers, given the same examples as “choose”.",
}
_AUROC = "AUROC is how often an unfamiliar input gets a higher OOD score than a familiar one."
_OOD_KINDS = {
    "near": " Near inputs resemble the training data.",
    "far": " Far inputs are of another kind.",
}
_SIZES = ("small", "medium", "large")
_MIN_DATASETS_PER_SIZE = 3


class Gain(NamedTuple):
    """A row's gain over another, in per cent of a loss, or for AUROC in points."""

    mean: float
    low: float
    high: float
    wins: float  # the share of the data sets on which it is better; a tie counts half
    unit: str

    def __str__(self) -> str:
        return f"{self.mean:+.1f}{self.unit} ({self.low:+.1f} to {self.high:+.1f})"


class RankedRow(NamedTuple):
    """A row's figures over all data sets."""

    name: Label
    rank: float  # its mean rank, with half the critical difference on either side
    low: float
    high: float
    standing: Standing
    near_best: int  # the number of data sets on which it is within the margin of the best
    departures: list[str]  # from its paper, on any of them
    gain: Gain | None  # over the baseline
    seconds: float | None  # to train and fit, as a geometric mean
    missing: int  # the number of data sets on which it has no result
    origin: str = ""  # “published” or “partly published”, among rows that the user ran

    @property
    def label(self) -> str:
        return str(self.name)

    @property
    def heading(self) -> str:
        heading = with_dagger(self.label, self.departures)
        return f"{heading} ({self.origin})" if self.origin else heading


@dataclass(frozen=True, eq=False)
class OverallRanking:
    """A ranking of rows by one metric over several data sets."""

    metric: Metric
    results: Sequence[SplitMetrics]  # those without the metric play no part
    margins: Margins
    baseline: str
    goal: str = ""
    title: str = ""

    @cached_property
    def splits(self) -> dict[tuple[str, str], list[SplitMetrics]]:
        """The metrics on each split, by data set and label."""
        splits = defaultdict(list)
        for split in self.results:
            if self.metric.name in split.values:
                splits[split.dataset, split.label].append(split)
        return dict(splits)

    @cached_property
    def datasets(self) -> list[str]:
        """The data sets on which a ranked row has a result, from the smallest on."""
        names = {dataset for dataset, label in self.splits if label in self.labels}
        return sorted(names, key=lambda name: (self._test_rows[name], name))

    @cached_property
    def labels(self) -> list[str]:
        """The rows that are ranked, in alphabetical order."""
        return sorted({label for _, label in self.splits} - set(self.left_out))

    @cached_property
    def left_out(self) -> list[str]:
        """The rows that have results on fewer than half of the data sets, or on only one."""
        counts = Counter(label for _, label in self.splits)
        needed = max(len(self._test_rows) / 2, 2)
        return sorted(label for label, count in counts.items() if count < needed)

    @property
    def is_regression(self) -> bool:
        return REGRESSION.point.name in self.results[0].values

    def means(self, name: str) -> np.ndarray:
        """Return a figure's means over splits, as [data sets, rows], with NaN for no result."""
        means = np.full((len(self.datasets), len(self.labels)), np.nan)
        for i, dataset in enumerate(self.datasets):
            for j, label in enumerate(self.labels):
                splits = self.splits.get((dataset, label))
                if splits:
                    means[i, j] = np.mean([split.values.get(name, np.nan) for split in splits])
        return means

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's rank on each data set, as [data sets, rows]. A missing result ranks last."""
        from scipy.stats import rankdata  # slow to import

        losses = np.where(np.isnan(self._losses), np.inf, self._losses)
        return rankdata(losses.round(9), axis=1)

    @cached_property
    def is_near_best(self) -> np.ndarray:
        """Whether each mean is within the margin of its data set's best, as [data sets, rows]."""
        best = np.fmin.reduce(self._losses, axis=1)
        limits = [loss + self.margins.margin(self.metric, loss) for loss in best.tolist()]
        return self._losses <= np.array(limits)[:, None]

    @cached_property
    def critical_difference(self) -> float:
        """The least difference in mean rank that Nemenyi's test finds significant."""
        from scipy.stats import studentized_range

        count = len(self.labels)
        standard_error = math.sqrt(count * (count + 1) / 12 / len(self.datasets))
        return float(studentized_range.ppf(1 - ALPHA, count, np.inf)) * standard_error

    @cached_property
    def rows(self) -> list[RankedRow]:
        """The rows, from the best mean rank on."""
        mean_ranks = self.ranks.mean(axis=0)
        half_width = self.critical_difference / 2
        all_seconds = self.means("seconds")
        rows = []
        for column in np.argsort(mean_ranks, kind="stable").tolist():
            label = self.labels[column]
            rank = float(mean_ranks[column])
            splits = [split for split in self._ranked_splits if split.label == label]
            departures = [phrase for split in splits for phrase in split.departures]
            seconds = all_seconds[:, column]
            seconds = seconds[seconds > 0]
            rows.append(
                RankedRow(
                    name=splits[0].name,
                    rank=rank,
                    low=max(rank - half_width, 1),
                    high=min(rank + half_width, len(self.labels)),
                    standing=self._standing(rank, mean_ranks),
                    near_best=int(self.is_near_best[:, column].sum()),
                    departures=list(dict.fromkeys(departures)),
                    gain=self.gain(label, self.baseline),
                    seconds=math.exp(np.log(seconds).mean()) if len(seconds) else None,
                    missing=int(np.isnan(self._losses[:, column]).sum()),
                    origin=self._origin(splits),
                )
            )
        return rows

    def gain(self, label: str, over: str) -> Gain | None:
        """Return one row's gain over another, on the data sets that both have."""
        if over not in self.labels or label == over:
            return None
        losses = self._losses[:, self.labels.index(label)]
        reference = self._losses[:, self.labels.index(over)]
        has_both = np.isfinite(losses + reference)
        if has_both.sum() < 2:
            return None
        losses, reference = losses[has_both], reference[has_both]

        if self.metric.larger_is_better:
            gains = reference - losses
        else:
            # A ratio of two losses that hardly matter would outweigh all the others.
            least = [self.margins.margin(self.metric, loss) or 1e-12 for loss in reference.tolist()]
            gains = np.log(np.maximum(reference, least) / np.maximum(losses, least))
        rounded = gains.round(9)
        wins = float(((rounded > 0).sum() + (rounded == 0).sum() / 2) / len(gains))
        centre, half_width = gains.mean(), t_half_width(gains)
        figures = np.array([centre, centre - half_width, centre + half_width])
        unit = ""
        if self.metric.larger_is_better:
            floor, ceiling = self.metric.limits(n_classes=0)
            figures = figures.clip(floor - ceiling, ceiling - floor)
        else:
            figures = -np.expm1(-figures)  # from a log ratio to the share of the loss that is saved
            unit = "%"
        mean, low, high = (100 * figures).tolist()
        return Gain(mean, low, high, wins, unit)

    @property
    def table(self) -> TextTable:
        has_baseline = self.baseline in self.labels
        header = ["Method", "Mean rank", "Standing", "Near the best on"]
        if has_baseline:
            header += [f"Gain over {self.baseline}", "Wins"]
        header.append("Seconds")

        rows = []
        notes = footnotes({row.label: row.departures for row in self.rows})
        for row in self.rows:
            rank = f"{row.rank:.1f} ({row.low:.1f} to {row.high:.1f})"
            cells = [row.heading, rank, row.standing, f"{row.near_best} of {len(self.datasets)}"]
            if has_baseline:
                cells += [str(row.gain), f"{row.gain.wins:.0%}"] if row.gain else ["", ""]
            cells.append(_two_digits(row.seconds) if row.seconds else "")
            rows.append(cells)
            if row.missing:
                notes.append(f"{row.label} has no result on {row.missing} of them.")
        if self.left_out:
            notes.append(f"Left out, for want of half of the results: {', '.join(self.left_out)}.")
        if any(row.origin for row in self.rows):
            notes.append(_PUBLISHED_NOTE)
        terms = {name: TERMS[name.partition(" over ")[0]] for name in header[1:]}
        return TextTable(header, rows, notes, terms)

    @property
    def headline(self) -> str:
        """A sentence on the rows with the best mean rank."""
        best = [row for row in self.rows if row.standing == "best"]
        verb = "has" if len(best) == 1 else "share"
        names = in_words([row.heading for row in best])
        return f"{names} {verb} the best mean rank, {best[0].rank:.1f} of {len(self.rows)}."

    @property
    def lead(self) -> str:
        """A sentence on how many rows are clearly behind, to follow the headline."""
        n_behind = sum(row.standing == "behind" for row in self.rows)
        if not n_behind:
            return "That may be luck."
        if not any(row.standing == "unsettled" for row in self.rows):
            return "All others are clearly behind."
        return f"{counted(n_behind, 'other')} {'is' if n_behind == 1 else 'are'} clearly behind."

    @property
    def losers(self) -> str:
        """A sentence on the rows that are clearly behind the best."""
        behind = in_words([row.heading for row in self.rows if row.standing == "behind"])
        return f"Clearly behind: {behind}." if behind else "None is clearly behind."

    @property
    def rivals(self) -> str:
        """A sentence on the rows that cannot be told from the best, if there are any."""
        close = in_words([row.heading for row in self.rows if row.standing == "unsettled"])
        return f"Too close to call on {len(self.datasets)} data sets: {close}." if close else ""

    @property
    def by_size(self) -> TextTable | None:
        """The three best rows on each third of the data sets, if there are enough of those."""
        if len(self.datasets) < _MIN_DATASETS_PER_SIZE * len(_SIZES):
            return None
        test_rows = [self._test_rows[name] for name in self.datasets]
        thirds = np.array_split(np.arange(len(self.datasets)), len(_SIZES))
        rows = []
        for size, third in zip(_SIZES, thirds, strict=True):
            ranks = self.ranks[third].mean(axis=0)
            best = np.argsort(ranks, kind="stable")[:3]
            span = f"{test_rows[third[0]]:,} to {test_rows[third[-1]]:,}"
            rows.append([size, span, ", ".join(f"{self.labels[j]} ({ranks[j]:.1f})" for j in best)])
        terms = {
            "Test rows": "The sizes of the test sets in this third of the data sets.",
            "Best mean ranks": "The three best methods there, each with its mean rank.",
        }
        return TextTable(["Data sets", *terms], rows, [], terms)

    @cached_property
    def _ranked_splits(self) -> list[SplitMetrics]:
        return [split for splits in self.splits.values() for split in splits]

    @cached_property
    def _test_rows(self) -> dict[str, int]:
        return {split.dataset: split.test_rows for split in self._ranked_splits}

    @cached_property
    def _losses(self) -> np.ndarray:
        return self.metric.loss(self.means(self.metric.name))

    def _standing(self, rank: float, mean_ranks: np.ndarray) -> Standing:
        """Return the standing of the best of the ranks that read the same as this one."""
        alike = [other for other in mean_ranks.tolist() if f"{other:.1f}" == f"{rank:.1f}"]
        gap = min(alike) - mean_ranks.min()
        if not gap:
            return "best"
        return "behind" if gap > self.critical_difference else "unsettled"

    def _origin(self, splits: Sequence[SplitMetrics]) -> str:
        """Say how much of a row is published, unless all rows are."""
        is_published = [not split.cells for split in splits]
        if not any(is_published) or not any(split.cells for split in self.results):
            return ""
        return "published" if all(is_published) else "partly published"


def row_terms(rankings: Sequence[OverallRanking], boards: Sequence[Board]) -> dict[str, str]:
    """Say what the ranked rows are, as far as that is known, and what their marks mean."""
    known = _PUBLISHED_ROWS | {
        entry.label: entry.first.record.about for board in boards for entry in board.entries
    }
    rows = [row for ranking in rankings for row in ranking.rows]
    terms = {row.label: known[row.label] for row in rows if known.get(row.label)}
    if any(row.origin for row in rows):
        terms["published"] = f"{_PUBLISHED_NOTE} The manual describes them in docs/methods.md."
    if any(row.departures for row in rows):
        terms["†"] = "The method ran with other options than those of its paper."
    return terms


def by_task(results: Sequence[SplitMetrics]) -> Iterator[tuple[TaskMetrics, list[SplitMetrics]]]:
    """Yield the results of classification and of regression, each if it has several data sets."""
    for task in (CLASSIFICATION, REGRESSION):
        splits = [split for split in results if task.point.name in split.values]
        if len({split.dataset for split in splits}) > 1:
            yield task, splits


def overall_rankings(
    results: Sequence[SplitMetrics], margins: Margins, baseline: str | None = None
) -> list[OverallRanking]:
    """Rank the rows for each task and goal that has several data sets and several rows."""
    rankings = []
    for task, splits in by_task(results):
        for goal, title, metric in _goals(task, splits):
            ranking = OverallRanking(
                metric, splits, margins, baseline or task.baseline, goal, title
            )
            if len(ranking.datasets) > 1 and len(ranking.labels) > 1:
                rankings.append(ranking)
    return rankings


def rank_boards(boards: Sequence[Board]) -> list[OverallRanking]:
    """Rank the rows of these leaderboards over their data sets, against the default baseline."""
    if len({board.first.record.dataset for board in boards}) < 2:
        return []
    return overall_rankings(collect_split_metrics(boards), boards[0].margins)


def _goals(task: TaskMetrics, splits: Sequence[SplitMetrics]) -> Iterator[tuple[str, str, Metric]]:
    """Yield the name, title and metric of each ranking. Near and far OOD sets are ranked apart."""
    is_regression = task is REGRESSION
    on_split = ", on validation data" if splits[0].evaluate == "val" else ""
    scope = f", for numeric targets{on_split}" if is_regression else on_split
    yield "probabilities", goal_title("probabilities", is_regression) + on_split, task.main

    measured = {name for split in splits for name in split.values}
    groups = [group for group in ("near", "far") if f"auroc_{group}" in measured]
    for group in groups:
        title = f"{goal_title('ood')}, {group}{scope}"
        metric = metric_by_name(f"auroc_{group}")
        yield f"ood_{group}", title, metric._replace(description=_AUROC + _OOD_KINDS[group])
    if not groups:
        yield "ood", goal_title("ood") + scope, metric_by_name("auroc")._replace(description=_AUROC)
    yield "deferral", goal_title("deferral") + scope, task.deferral


def _two_digits(seconds: float) -> str:
    rounded = float(f"{seconds:.2g}")
    return f"{rounded:,g}"
