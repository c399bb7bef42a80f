"""A leaderboard: estimates, who is tied with the best, and differences from a baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from uqbench.report import statistics
from uqbench.report.grouping import Entry, Group, group_runs
from uqbench.report.measures import COSTS, MEAN_AUROC, NLL, QUALITY, Metric, about_classes, auroc_on
from uqbench.report.runs import Run
from uqbench.report.statistics import ALPHA, Difference, Estimate, Sample, Standing
from uqbench.system.errors import UserError

DEFAULT_BASELINE = "softmax"
UNSETTLED = "seems behind the best, but not after correcting for all pairs"
Verdict = Literal["better", "worse", "unclear", "untested"]


class Cell(NamedTuple):
    metric: Metric
    estimate: Estimate
    standing: Standing
    difference: Difference | None  # from the baseline, with Holm's p-value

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
class Board:
    title: str
    notes: list[str]
    entries: list[Entry]  # by NLL
    baseline: Entry | None
    cells: dict[Metric, dict[Entry, Cell]]  # an imported run has no costs

    @property
    def first(self) -> Run:
        return self.entries[0].first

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
        return [metric for metric in self.cells if not metric.is_cost]

    @property
    def costs(self) -> list[Metric]:
        return [metric for metric in self.cells if metric.is_cost]

    @property
    def challengers(self) -> list[Entry]:
        return [entry for entry in self.entries if self.baseline not in (None, entry)]

    def row(self, entry: Entry, metrics: Iterable[Metric]) -> list[Cell | None]:
        return [self.cells[metric].get(entry) for metric in metrics]


def build_boards(runs: Iterable[Run], baseline: str | None = None) -> list[Board]:
    boards = [_board(group, baseline or DEFAULT_BASELINE) for group in group_runs(runs)]
    if baseline and not any(board.baseline for board in boards):
        labels = sorted({entry.label for board in boards for entry in board.entries})
        raise UserError(
            f"No row is called {baseline}. Choose --baseline from: {', '.join(labels)}."
        )
    return boards


def _board(group: Group, baseline_name: str) -> Board:
    entries = sorted(group.entries, key=lambda entry: entry.sample(NLL).mean)
    baseline = _baseline(group.entries, baseline_name)
    ood = [auroc_on(split) for split in group.first.record.ood_splits]
    cells = {}
    by_class = {m: None for e in entries for m in e.first.measures if about_classes(m.name)}
    for metric in (*QUALITY, *by_class, *ood, MEAN_AUROC, *COSTS):
        if samples := {entry: entry.sample(metric) for entry in entries if entry.has(metric)}:
            tested = {} if metric.is_cost else samples
            standings, differences = _standings(metric, tested), _differences(tested, baseline)
            cells[metric] = {
                entry: Cell(
                    metric,
                    statistics.estimate(sample, metric.is_fraction),
                    standings.get(entry, "untested"),
                    differences.get(entry),
                )
                for entry, sample in samples.items()
            }
    return Board(group.title, group.notes, entries, baseline, cells)


def _baseline(entries: Sequence[Entry], name: str) -> Entry | None:
    """Of a method's rows, the one nearest the defaults: a choice that no result can sway."""
    named = [entry for entry in entries if entry.label == name]
    named = named or [entry for entry in entries if entry.first.record.method == name]
    return min(
        named, key=lambda e: (not e.first.machine, e.first.record.command.count("=")), default=None
    )


def _standings(metric: Metric, samples: dict[Entry, Sample]) -> dict[Entry, Standing]:
    tested = [entry for entry, sample in samples.items() if sample.is_testable]
    if len(tested) < 2:
        return {}
    best, *others = sorted(tested, key=lambda entry: metric.loss(samples[entry].mean))
    standings = statistics.standings(samples[best], [samples[entry] for entry in others])
    return {best: "best", **dict(zip(others, standings, strict=True))}


def _differences(samples: dict[Entry, Sample], baseline: Entry | None) -> dict[Entry, Difference]:
    if baseline is None or baseline not in samples:
        return {}
    differences = {
        entry: statistics.difference(sample, samples[baseline])
        for entry, sample in samples.items()
        if entry is not baseline
    }
    p_values = {entry: each.p for entry, each in differences.items() if each.p is not None}
    for entry, p in zip(p_values, statistics.holm(list(p_values.values())), strict=True):
        differences[entry] = differences[entry]._replace(p=p)
    return differences
