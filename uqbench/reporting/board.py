"""A leaderboard: estimates, who is tied with the best, and differences from a baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from uqbench.reporting import statistics
from uqbench.reporting.contrasts import compared
from uqbench.reporting.departures import footnotes
from uqbench.reporting.grouping import Entry, Group, group_runs
from uqbench.reporting.measures import KNOWN
from uqbench.reporting.metrics import (
    MEAN_AUROC,
    NLL,
    TOPICS,
    Margins,
    Metric,
    auroc_on,
)
from uqbench.reporting.runs import Run, run_of
from uqbench.reporting.standings import Gap, Standing
from uqbench.reporting.statistics import ALPHA, Difference, Estimate, Prior
from uqbench.results.result import Result
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, in_words

MANY_BOARDS = 12  # beyond them, the rankings over data sets take the place of most details
LEADING = "the best mean, or shown to be within the margin of it"
UNSETTLED = "too noisy to call either tied or behind"
Verdict = Literal["better", "worse", "unclear", "untested"]
WithInterval = TypeVar("WithInterval", Estimate, Gap | None, Difference | None)


class Cell(NamedTuple):
    metric: Metric
    estimate: Estimate
    gap: Gap | None  # to the best
    difference: Difference | None  # from the baseline, with Holm's p-value

    @property
    def standing(self) -> Standing:
        return self.gap.standing if self.gap else "untested"

    @property
    def leads(self) -> bool:
        return self.standing in ("best", "tied")

    @property
    def doubt(self) -> str:
        return "?" if self.standing == "unsettled" else ""

    @property
    def verdict(self) -> Verdict:
        if self.difference is None or self.difference.p is None:
            return "untested"
        if self.difference.p >= ALPHA:
            return "unclear"
        return "better" if self.metric.loss(self.difference.mean) < 0 else "worse"

    @property
    def text(self) -> str:
        return self.metric.text(self.estimate.mean)

    @property
    def bounds(self) -> tuple[str, ...]:
        """Empty for one seed, and for a constant such as the parameter count."""
        low, high = self.estimate.interval or (0, 0)
        return (self.metric.text(low), self.metric.text(high)) if low < high else ()


@dataclass(frozen=True, eq=False)
class Board(Group):
    """Its entries are sorted, from the best on."""

    baseline: Entry | None
    cells: dict[Metric, dict[Entry, Cell]]  # an imported run has no costs
    margins: Margins

    def margin(self, metric: Metric) -> float:
        return self.margins.of(
            metric, min(cell.estimate.mean for cell in self.cells[metric].values())
        )

    @property
    def ood_splits(self) -> list[str]:
        return [split for split in self.first.record.ood_splits if auroc_on(split) in self.cells]

    @property
    def detection(self) -> Metric | None:
        """The one figure that stands for OOD detection."""
        if MEAN_AUROC in self.cells:
            return MEAN_AUROC
        return auroc_on(self.ood_splits[0]) if self.ood_splits else None

    @property
    def quality(self) -> list[Metric]:
        return [metric for metric in self.cells if metric.is_ranked]

    @property
    def costs(self) -> list[Metric]:
        return [metric for metric in self.cells if metric.is_cost]

    @property
    def challengers(self) -> list[Entry]:
        return [entry for entry in self.entries if self.baseline not in (None, entry)]

    @property
    def topics(self) -> dict[str, list[Metric]]:
        topics: dict[str, list[Metric]] = {}
        for metric in self.cells:
            topics.setdefault(metric.topic, []).append(metric)
        return topics

    @property
    def evidence(self) -> str:
        """What its figures rest on."""
        seeds = sorted({len(entry.seeds) for entry in self.entries})
        count = f"{seeds[0]} to " * (len(seeds) > 1) + counted(seeds[-1], "seed")
        splits = [runs[0] for runs in self.entries[0].splits]
        kind = "test" if self.first.record.evaluate == "test" else "validation"
        parts = [count, counted(_example_count(self.entries[0]), f"{kind} example")]
        if len(splits) > 1:
            parts.insert(0, counted(len(splits), "fold" if self.first.folds else "split"))
        if unfamiliar := sum(len(self.first.ids.get(split, ())) for split in self.ood_splits):
            parts.append(counted(unfamiliar, "OOD input"))
        return in_words(parts)

    @property
    def footnotes(self) -> list[str]:
        return footnotes({entry.label: entry.departures for entry in self.entries})

    @property
    def tuning(self) -> list[str]:
        return [
            f"{entry.label}, with a budget of {counted(entry.first.trials, 'trial')}: "
            f"{entry.tuned or 'nothing to tune'}"
            for entry in self.entries
            if entry.first.trials
        ]

    def ranked(self, metric: Metric) -> list[Entry]:
        cells = self.cells[metric]
        return sorted(cells, key=lambda entry: metric.loss(cells[entry].estimate.mean))

    def row(self, entry: Entry, metrics: Iterable[Metric]) -> list[Cell | None]:
        return [self.cells[metric].get(entry) for metric in metrics]


def leaderboard(results: Iterable[Result], margins: Margins | None = None) -> list[Board]:
    """Rank results that are in memory. Those on the same examples share a board."""
    return build_boards(map(run_of, results), margins=margins)


def build_boards(
    runs: Iterable[Run], baseline: str | None = None, margins: Margins | None = None
) -> list[Board]:
    boards = [_board(group, baseline, margins or Margins()) for group in group_runs(runs)]
    if baseline and not any(board.baseline for board in boards):
        labels = sorted({entry.label for board in boards for entry in board.entries})
        raise UserError(
            f"No row is called {baseline}. Choose --baseline from: {', '.join(labels)}."
        )
    return boards


def _board(group: Group, baseline_name: str | None, margins: Margins) -> Board:
    lineup = group.lineup
    entries = sorted(group.entries, key=lambda entry: entry.mean(lineup.main))
    baseline = _baseline(group.entries, baseline_name or lineup.baseline)
    found = [*lineup.quality, *(metric for entry in entries for metric in entry.first.measures)]
    cells = dict[Metric, dict[Entry, Cell]]()
    for metric in sorted(dict.fromkeys(found), key=lambda metric: TOPICS.index(metric.topic)):
        if samples := {entry: entry.sample(metric) for entry in entries if entry.has(metric)}:
            tested = samples if metric.is_ranked else {}
            prior = Prior.of(tested.values())
            margin = margins.of(metric, min(sample.mean for sample in samples.values()))
            to_best, differences = compared(metric, tested, baseline, margin, prior)
            largest = metric.largest(len(group.first.record.class_names))
            cells[metric] = {}
            for entry, sample in samples.items():
                mean = statistics.estimate(sample, metric.is_fraction, is_signed=metric.is_signed)
                if metric == NLL and entry.first.ids:
                    mean = statistics.allowing_for_unseen_errors(mean, _example_count(entry))
                cells[metric][entry] = Cell(
                    metric,
                    _within(largest, mean),
                    _within(largest, to_best.get(entry)),
                    _within(largest, differences.get(entry)),
                )
    return Board(group.title, entries, group.notes, baseline, cells, margins)


def _example_count(entry: Entry) -> int:
    return len(np.unique(np.concatenate([runs[0].ids[KNOWN] for runs in entry.splits])))


def _within(largest: float, figure: WithInterval) -> WithInterval:
    """No value of a bounded metric exceeds `largest`, and so no gap between two does."""
    if figure is None or figure.interval is None:
        return figure
    low, high = figure.interval
    return figure._replace(interval=(max(low, -largest), min(high, largest)))


def _baseline(entries: Sequence[Entry], name: str) -> Entry | None:
    """Of a method's rows, the one nearest the defaults: a choice that no result can sway."""
    named = [entry for entry in entries if entry.label == name]
    named = named or [entry for entry in entries if entry.first.record.title == name]
    return min(named, key=lambda entry: _unusualness(entry.first), default=None)


def _unusualness(run: Run) -> tuple[bool, int, int, int]:
    """A run of release 951dc97 has only its command to go by."""
    return not run.machine, run.trials, run.record.departures or 0, run.record.command.count("=")
