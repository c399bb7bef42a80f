"""A leaderboard: each row's estimates, its gap to the best, and its difference from a baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from uqbench.reporting import statistics
from uqbench.reporting.departures import footnotes
from uqbench.reporting.entries import ComparableEntries, Entry, group_runs
from uqbench.reporting.measures import EVALUATED
from uqbench.reporting.metrics import MEAN_AUROC, NLL, TOPICS, Margins, Metric, auroc_on
from uqbench.reporting.runs import Run, measure_result
from uqbench.reporting.standings import Gap, Ranges, Standing, compare_rows
from uqbench.reporting.statistics import ALPHA, Difference, Estimate, VariancePrior
from uqbench.results.result import Result
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, in_words

# What the marks of a cell mean, in the legend of any format.
LEADING = "the best mean, or shown to be within the margin of it"
UNSETTLED = "too noisy to call either tied or behind"
STANDINGS = {
    "best": "“best” has the best mean.",
    "tied": "“tied” is shown to be so near the best that the gap does not matter.",
    "unsettled": f"“unsettled” is {UNSETTLED}.",
    "behind": "“behind” is clearly worse than the best.",
    "untested": "“untested” has one seed on one split, or no rival.",
}

Verdict = Literal["better", "worse", "unclear", "untested"]


class Cell(NamedTuple):
    """One row's result in one metric."""

    metric: Metric
    estimate: Estimate
    gap: Gap | None  # to the best
    difference: Difference | None  # from the baseline, with Holm's p-value

    @property
    def standing(self) -> Standing:
        return self.gap.standing if self.gap else "untested"

    @property
    def leads(self) -> bool:
        """Whether it is the best, or shown to be within the margin of the best."""
        return self.standing in ("best", "tied")

    @property
    def is_unsettled(self) -> bool:
        return self.standing == "unsettled"

    @property
    def verdict(self) -> Verdict:
        """The outcome of its test against the baseline."""
        if self.difference is None or self.difference.p is None:
            return "untested"
        if self.difference.p >= ALPHA:
            return "unclear"
        return "better" if self.metric.loss(self.difference.mean) < 0 else "worse"

    @property
    def text(self) -> str:
        """Its mean, formatted."""
        return self.metric.text(self.estimate.mean)

    @property
    def bounds(self) -> tuple[str, ...]:
        """The formatted ends of its interval. One seed has none, nor has a constant."""
        low, high = self.estimate.interval or (0, 0)
        return (self.metric.text(low), self.metric.text(high)) if low < high else ()

    @property
    def phrase(self) -> str:
        """Its metric, its mean and any interval, as in "NLL 0.41 (0.32 to 0.54)"."""
        figure = f"{self.metric.title} {self.text}"
        return f"{figure} ({' to '.join(self.bounds)})" if self.bounds else figure


@dataclass(frozen=True, eq=False)
class Board(ComparableEntries):
    """A leaderboard, whose entries are sorted by its main metric, from the best on."""

    baseline: Entry | None
    cells: dict[Metric, dict[Entry, Cell]]  # some are missing, such as an imported run's times
    margins: Margins

    def margin(self, metric: Metric) -> float:
        """Return the largest gap in a column that still counts as a tie."""
        means = (cell.estimate.mean for cell in self.cells[metric].values())
        return self.margins.margin(metric, min(means, key=metric.loss))

    @property
    def ood_splits(self) -> list[str]:
        """The OOD splits on which some row has an AUROC."""
        return [split for split in self.first.record.ood_splits if auroc_on(split) in self.cells]

    @property
    def detection(self) -> Metric | None:
        """The one metric that stands for OOD detection."""
        if MEAN_AUROC in self.cells:
            return MEAN_AUROC
        return auroc_on(self.ood_splits[0]) if self.ood_splits else None

    @property
    def ranked_metrics(self) -> list[Metric]:
        """The columns in which rows are ranked and tested."""
        return [metric for metric in self.cells if metric.is_ranked]

    @property
    def resource_metrics(self) -> list[Metric]:
        """The columns of time and size, which are not tested."""
        return [metric for metric in self.cells if metric.is_resource]

    @property
    def challengers(self) -> list[Entry]:
        """The rows that are tested against the baseline."""
        if self.baseline is None:
            return []
        return [entry for entry in self.entries if entry is not self.baseline]

    @property
    def topics(self) -> dict[str, list[Metric]]:
        """Its columns, by the title of their table."""
        topics: dict[str, list[Metric]] = {}
        for metric in self.cells:
            topics.setdefault(metric.topic, []).append(metric)
        return topics

    @property
    def evidence(self) -> str:
        """What its figures rest on, as in "3 seeds and 400 test examples"."""
        parts = []
        split_count = len(self.entries[0].splits)
        if split_count > 1:
            parts.append(counted(split_count, "fold" if self.first.folds else "split"))
        seed_counts = [len(entry.seeds) for entry in self.entries]
        seeds = counted(max(seed_counts), "seed")
        parts.append(seeds if len(set(seed_counts)) == 1 else f"{min(seed_counts)} to {seeds}")
        kind = "test" if self.first.record.evaluate == "test" else "validation"
        parts.append(counted(_example_count(self.entries[0]), f"{kind} example"))
        ood_count = sum(len(self.first.ids.get(split, ())) for split in self.ood_splits)
        if ood_count:
            parts.append(counted(ood_count, "OOD input"))
        return in_words(parts)

    @property
    def footnotes(self) -> list[str]:
        """The notes that explain its rows' daggers."""
        return footnotes({entry.label: entry.departures for entry in self.entries})

    @property
    def tuning_notes(self) -> list[str]:
        return [
            f"{entry.label}, with a budget of {counted(entry.first.trials, 'trial')}: "
            f"{entry.tuned or 'nothing to tune'}"
            for entry in self.entries
            if entry.first.trials
        ]

    def ranked(self, metric: Metric) -> list[Entry]:
        """Return the rows that have a metric, from the best mean on."""
        cells = self.cells[metric]
        return sorted(cells, key=lambda entry: metric.loss(cells[entry].estimate.mean))

    def row(self, entry: Entry, metrics: Iterable[Metric]) -> list[Cell | None]:
        return [self.cells[metric].get(entry) for metric in metrics]


def leaderboard(results: Iterable[Result], margins: Margins | None = None) -> list[Board]:
    """Rank results that are in memory. Those that saw the same examples share a board."""
    return build_boards(map(measure_result, results), margins=margins)


def build_boards(
    runs: Iterable[Run], baseline: str | None = None, margins: Margins | None = None
) -> list[Board]:
    """Rank measured runs. `baseline` is a row's label or a method's name."""
    boards = [_board(rows, baseline, margins or Margins()) for rows in group_runs(runs)]
    if baseline and not any(board.baseline for board in boards):
        labels = sorted({entry.label for board in boards for entry in board.entries})
        raise UserError(
            f"No row is called {baseline}. Choose --baseline from: {', '.join(labels)}."
        )
    return boards


def _board(rows: ComparableEntries, baseline_name: str | None, margins: Margins) -> Board:
    entries = sorted(rows.entries, key=lambda entry: entry.mean(rows.task_metrics.main))
    baseline = _find_baseline(rows.entries, baseline_name or rows.task_metrics.baseline)
    measured = [metric for entry in entries for metric in entry.first.measures]
    metrics = dict.fromkeys([*rows.task_metrics.quality, *measured])
    cells = {}
    for metric in sorted(metrics, key=lambda metric: TOPICS.index(metric.topic)):
        having = [entry for entry in entries if entry.has(metric)]
        if having:
            cells[metric] = _column(metric, having, baseline, margins)
    return Board(entries, rows.variant, rows.notes, baseline, cells, margins)


def _column(
    metric: Metric, entries: Sequence[Entry], baseline: Entry | None, margins: Margins
) -> dict[Entry, Cell]:
    samples = {entry: entry.sample(metric) for entry in entries}
    floor, ceiling = limits = metric.limits(len(entries[0].first.record.class_names))
    estimates, intervals = {}, {}
    for entry, sample in samples.items():
        estimate = statistics.estimate(sample, metric.is_fraction, is_signed=metric.is_signed)
        if metric == NLL and entry.first.ids:
            estimate = statistics.widen_for_unseen_errors(estimate, _example_count(entry))
        if estimate.interval:
            low, high = estimate.interval
            intervals[entry] = max(low, floor), min(high, ceiling)
        estimates[entry] = Estimate(estimate.mean, intervals.get(entry))

    gaps: dict[Entry, Gap] = {}
    differences: dict[Entry, Difference] = {}
    if metric.is_ranked:
        best = min((sample.mean for sample in samples.values()), key=metric.loss)
        margin = margins.margin(metric, best)
        prior = VariancePrior.fit(samples.values())
        ranges = Ranges(limits, intervals)
        gaps, differences = compare_rows(metric, samples, baseline, margin, prior, ranges)
    return {
        entry: Cell(metric, estimates[entry], gaps.get(entry), differences.get(entry))
        for entry in samples
    }


def _example_count(entry: Entry) -> int:
    """Count the distinct examples that a row was scored on, over all its splits."""
    return len(np.unique(np.concatenate([runs[0].ids[EVALUATED] for runs in entry.splits])))


def _find_baseline(entries: Sequence[Entry], name: str) -> Entry | None:
    """Return the row with this label, or else the row of this method nearest to the defaults.

    The choice goes by the options alone, and never by a result.
    """
    candidates = [entry for entry in entries if entry.label == name]
    if not candidates:
        candidates = [entry for entry in entries if entry.first.record.title == name]
    return min(candidates, key=lambda entry: _distance_from_defaults(entry.first), default=None)


def _distance_from_defaults(run: Run) -> tuple[bool, int, int, int]:
    # `record.departures` counts the options that differ from their defaults. The first release
    # did not record that, so the number of overrides stands in.
    return run.is_imported, run.trials, run.record.departures or 0, len(run.record.overrides)
