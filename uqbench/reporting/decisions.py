"""What to use for each goal, in plain sentences. Each says only what the tests support."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from uqbench.metrics.classes import PRECISION, RECALL
from uqbench.reporting.board import Board, Cell
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import (
    DECISION_COST,
    FIT,
    LATENCY,
    TRAIN,
    Metric,
    about_classes,
    deferral,
)
from uqbench.system.wording import in_words

Goal = Literal["probabilities", "ood", "deferral"]
GOALS: tuple[Goal, ...] = get_args(Goal)
TITLES = {
    "probabilities": "Probabilities to rely on",
    "ood": "Detecting unfamiliar inputs (OOD)",
    "deferral": "Deferring doubtful cases to a person",
}
_CHANCE = 0.5
_WORK = (TRAIN, FIT, LATENCY)  # in seconds, the last stands for a thousand predictions
# Times drift, so these count as no dearer than the least. The smallest model of them is taken.
_AS_CHEAP, _NEGLIGIBLE_SECONDS, _AS_SMALL = 1.5, 0.1, 1.1


def decisions(board: Board) -> list["Decision"]:
    return [Decision(board, goal) for goal in GOALS if goal != "ood" or board.detection]


@dataclass(frozen=True)
class Decision:
    board: Board
    goal: Goal

    @property
    def title(self) -> str:
        if self.metric.name == DECISION_COST:
            return "Decisions of least cost"
        is_forecast = self.goal == "probabilities" and self.metric.has_unit
        return "Forecasts to rely on" if is_forecast else TITLES[self.goal]

    @property
    def metric(self) -> Metric:
        lineup, ood = self.board.lineup, self.board.detection
        metric = {"probabilities": lineup.main, "ood": ood, "deferral": lineup.deferral}[self.goal]
        assert metric
        return metric

    @property
    def cells(self) -> dict[Entry, Cell]:
        return self.board.cells[self.metric]

    def having(self, *standings: str) -> list[Entry]:
        """From the best mean on."""
        ranked = self.board.ranked(self.metric)
        return [entry for entry in ranked if self.cells[entry].standing in standings]

    @cached_property
    def pick(self) -> Entry:
        """The cheapest of those that are shown to be as good as the best."""
        ranked = self.board.ranked(self.metric)
        useful = [entry for entry in ranked if not self._fails(entry)] or ranked
        equals = [entry for entry in useful if self.cells[entry].leads] or useful[:1]
        least = min(map(_seconds, equals))
        if math.isinf(least):
            return equals[0]
        cheap = [e for e in equals if _seconds(e) <= _AS_CHEAP * least + _NEGLIGIBLE_SECONDS]
        return min(cheap, key=lambda entry: (self._size(entry), entry.label))

    @property
    def is_settled(self) -> bool:
        """Whether no tested row may yet turn out better than the best by more than the margin."""
        margin = self.board.margin(self.metric)
        gaps = (self.cells[entry].gap for entry in self.having("unsettled"))
        if not self.cells[self.pick].leads or self._may_be_chance:
            return False
        return all(gap.interval[0] >= -margin for gap in gaps if gap)

    @property
    def _may_be_chance(self) -> bool:
        interval = self.cells[self.pick].estimate.interval
        return self.goal == "ood" and bool(interval and interval[0] <= _CHANCE)

    @property
    def headline(self) -> str:
        pick, cell, name = self.pick, self.cells[self.pick], self.metric.title
        figure = f"{name} {cell.text}" + (f" ({' to '.join(cell.bounds)})" if cell.bounds else "")
        if self._fails(pick):
            return f"Nothing here does better than chance. The best is {pick.label}, with {figure}."
        if len(self.cells) == 1:
            return f"{pick.label} has {figure}, with no other method to compare."
        if not self.having("best"):
            tops = [e.label for e in self.cells if self._mean(e) == self._mean(pick)]
            verb = "shows" if len(tops) == 1 else "share"
            return (
                f"{in_words(tops)} {verb} the best {figure}, but there are too few seeds to choose."
            )
        return f"Use {pick.label}{'' if self.is_settled else ' for now'}: {figure}."

    @property
    def reasons(self) -> list[str]:
        if not self.having("best"):
            return [*self._kept(), *self._failures()]
        about_it = *self._kept(), *self._gain(), *self._equals(), *self._weakness()
        return [*about_it, *self._doubts(), *self._failures()]

    def _kept(self) -> Iterator[str]:
        if self.goal == "deferral":
            yield from about_keeping(self.pick)
        if self.goal == "probabilities":
            yield from about_rare_class(self.pick)

    def _gain(self) -> Iterator[str]:
        baseline, cell = self.board.baseline, self.cells[self.pick]
        if baseline is self.pick:
            yield "It is the baseline."
        elif (
            baseline and cell.difference and cell.difference.interval and not self._fails(self.pick)
        ):
            mean, (low, high) = cell.difference.mean, cell.difference.interval
            gain, *bounds = (-self.metric.loss(value) for value in (mean, low, high))
            span = " to ".join(self.metric.text(bound, "+") for bound in sorted(bounds))
            versus = f"{baseline.label}, the baseline ({self.cells[baseline].text})"
            if cell.difference.p == 1 and abs(gain) < 1e-6:
                yield f"It is level with {versus}."
            elif gain > 0:
                is_sure = cell.verdict == "better"
                verb, luck = ("beats", "is no luck") if is_sure else ("leads", "may be luck")
                yield f"It {verb} {versus}, by {self.metric.text(gain)} ({span}), which {luck}."
            else:
                yield f"It trails {versus}, by {self.metric.text(-gain)}, which matters little."

    def _equals(self) -> Iterator[str]:
        equals, margin = self.having("best", "tied"), self.board.margin(self.metric)
        if len(tops := self.having("best")) > 1:
            names = in_words([entry.label for entry in tops])
            yield f"{names} share the best mean ({self.cells[tops[0]].text})."
        named = [self.pick, *(tops if len(tops) > 1 else [])]
        if others := [entry for entry in equals if entry not in named]:
            yield f"As good, to within {margin:g}: {self._named(others)}."
        if len(equals) > 1 and self.pick in equals and math.isfinite(_seconds(self.pick)):
            yield f"None of these is clearly quicker or smaller than {self.pick.label}."

    def _weakness(self) -> Iterator[str]:
        """The column in which it is clearly behind, and has the most rows ahead of it."""
        places = {
            metric: (self.board.ranked(metric).index(self.pick) + 1, len(cells))
            for metric, cells in self.board.cells.items()
            if self.pick in cells and cells[self.pick].standing == "behind"
        }
        if places:
            worst = max(places, key=lambda metric: places[metric][0] / places[metric][1])
            (place, count), text = places[worst], self.board.cells[worst][self.pick].text
            yield f"It is weakest in {worst.title} ({text}), in place {place} of {count}."

    def _doubts(self) -> Iterator[str]:
        if self._may_be_chance and not self._fails(self.pick):
            yield f"It is not yet shown to beat chance ({_CHANCE})."
        if rivals := [entry for entry in self.having("unsettled") if entry is not self.pick]:
            gap, is_test = self.cells[rivals[0]].gap, self.board.first.record.evaluate == "test"
            assert gap
            assert gap.remedy
            which = "it" if len(rivals) == 1 else rivals[0].label
            yield (
                f"Too noisy to tell from the best: {self._named(rivals)}. Settling {which} would "
                f"take {gap.remedy.in_words('test data' if is_test else 'data')}."
            )
        if untested := self.having("untested"):
            yield f"Not tested, for want of seeds: {self._named(untested)}."

    def _failures(self) -> Iterator[str]:
        if behind := [entry for entry in self.having("behind") if not self._fails(entry)]:
            yield f"Clearly behind: {self._named(behind)}."
        ranked = self.board.ranked(self.metric)
        if failing := [entry for entry in ranked if self._fails(entry) and entry is not self.pick]:
            chance = f"chance ({_CHANCE})" if self.goal == "ood" else "deferring at random"
            yield f"No better than {chance}: {self._named(failing)}."

    def _fails(self, entry: Entry) -> bool:
        if self.goal == "ood":
            return self._mean(entry) <= _CHANCE
        error = self.board.lineup.error
        errors = abs(error.larger_is_better - entry.mean(error))
        return self.goal == "deferral" and 0 < errors <= self._mean(entry)

    def _named(self, entries: Sequence[Entry]) -> str:
        return in_words([f"{entry.label} ({self.cells[entry].text})" for entry in entries])

    def _mean(self, entry: Entry) -> float:
        return round(self.cells[entry].estimate.mean, 9)

    def _size(self, entry: Entry) -> float:
        size = entry.first.record.files.get("model.pt", 0)
        return size / _AS_SMALL if entry is self.board.baseline else size


def about_keeping(entry: Entry) -> Iterator[str]:
    for error in (metric for metric in entry.first.measures if metric.is_ceiling):
        if error.target and entry.has(kept := deferral(error.target)[0]):
            yield (
                f"It keeps {entry.mean(kept):.0%} of the cases, and with 95% confidence errs on at "
                f"most {100 * error.target:g}% of those."
            )


def about_rare_class(entry: Entry) -> Iterator[str]:
    """Accuracy hides a rare class. The first recall among a run's figures is the rarest class's."""
    recalls = [name for name in entry.first.record.metrics if name.startswith(RECALL)]
    for name in (recall.removeprefix(RECALL) for recall in recalls[:1]):
        metrics = {"sensitivity": RECALL + name, "precision": PRECISION + name}
        figures = [
            f"a {title} of {entry.mean(metric):.0%}"
            for title, key in metrics.items()
            if (metric := about_classes(key)) and entry.has(metric)
        ]
        if figures:
            yield f"For the rare class {name}, its likeliest class has {in_words(figures)}."


def about_cost(entry: Entry) -> str:
    """As measured, with no test: the machine's load moves times more than seeds do."""
    if math.isinf(_seconds(entry)):
        return ""
    seconds, latency = TRAIN.text(entry.total((TRAIN, FIT))), LATENCY.text(entry.mean(LATENCY))
    return f"{entry.label} takes {seconds} s to train and fit, and {latency} ms per input."


def _seconds(entry: Entry) -> float:
    """An imported run has no costs."""
    return entry.total(_WORK) if all(map(entry.has, _WORK)) else math.inf
