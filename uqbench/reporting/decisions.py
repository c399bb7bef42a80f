"""Pick a leaderboard's row for each goal, and say why, as far as significance tests support."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from uqbench.metrics.per_class import PRECISION, RECALL
from uqbench.reporting.board import Board, Cell
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import (
    DECISION_COST,
    ECE,
    FIT,
    LATENCY,
    TRAIN,
    Metric,
    imbalance_metric,
    kept_share,
)
from uqbench.reporting.standings import Standing
from uqbench.system.wording import in_words

Goal = Literal["probabilities", "ood", "deferral"]
GOALS: tuple[Goal, ...] = get_args(Goal)

CHEAPEST_IS_NAMED = "Of the best and the tied, the cheapest is named."

_CHANCE_AUROC = 0.5
# Their sum is the seconds to train, to fit and to predict 1,000 inputs, as the latency is in ms.
_TIMES = (TRAIN, FIT, LATENCY)
# Times drift, so a row within this factor and this many seconds of the quickest counts as quick.
_TIME_FACTOR = 1.5
_NEGLIGIBLE_SECONDS = 0.1
_BASELINE_SIZE_FACTOR = 1.1  # the baseline is preferred unless it is this much larger


def decisions(board: Board) -> list["Decision"]:
    """Return a decision for each goal that the leaderboard has a metric for."""
    goals = list(GOALS)
    if not board.detection:
        goals.remove("ood")
    return [Decision(board, goal) for goal in goals]


def goal_title(goal: Goal, is_regression: bool = False) -> str:
    if goal == "ood":
        return "Detecting unfamiliar inputs (OOD)"
    if goal == "deferral":
        return "Deferring doubtful cases to a person"
    return "Forecasts to rely on" if is_regression else "Probabilities to rely on"


@dataclass(frozen=True)
class Decision:
    """The row of a leaderboard to use for one goal, with the reasons."""

    board: Board
    goal: Goal

    @property
    def title(self) -> str:
        if self.metric.name == DECISION_COST:
            return "Decisions of least cost"
        return goal_title(self.goal, is_regression=self.metric.has_unit)

    @property
    def metric(self) -> Metric:
        """The metric that judges the goal."""
        if self.goal == "probabilities":
            return self.board.task_metrics.main
        if self.goal == "deferral":
            return self.board.task_metrics.deferral
        assert self.board.detection
        return self.board.detection

    @property
    def cells(self) -> dict[Entry, Cell]:
        return self.board.cells[self.metric]

    def with_standing(self, *standings: Standing) -> list[Entry]:
        """Return the rows that have one of these standings, from the best mean on."""
        return [entry for entry in self._ranked if self.cells[entry].standing in standings]

    @cached_property
    def pick(self) -> Entry:
        """The smallest of the quickest rows that are shown to be as good as the best."""
        useful = [entry for entry in self._ranked if not self._is_useless(entry)]
        if not useful:
            useful = self._ranked
        leaders = [entry for entry in useful if self.cells[entry].leads]
        if not leaders:
            return useful[0]
        least_seconds = min(map(_seconds, leaders))
        if math.isinf(least_seconds):
            return leaders[0]
        limit = _TIME_FACTOR * least_seconds + _NEGLIGIBLE_SECONDS
        quick = [entry for entry in leaders if _seconds(entry) <= limit]
        return min(quick, key=lambda entry: (self._model_size(entry), entry.label))

    @property
    def is_settled(self) -> bool:
        """Whether no tested row may yet turn out better than the best by more than the margin."""
        if not self.cells[self.pick].leads or self._may_be_chance:
            return False
        margin = self.board.margin(self.metric)
        gaps = [self.cells[entry].gap for entry in self.with_standing("best", "unsettled")]
        return all(gap.interval[0] >= -margin for gap in gaps if gap)

    @property
    def headline(self) -> str:
        """The decision in one sentence."""
        pick = self.pick
        cell = self.cells[pick]
        figure = cell.phrase
        if self._is_useless(pick):
            return f"Nothing here does better than chance. The best is {pick.label}, with {figure}."
        if len(self.cells) == 1:
            return f"{pick.label} has {figure}, with no other method to compare."
        if not self.with_standing("best"):
            equal = [entry.label for entry, other in self.cells.items() if other.text == cell.text]
            subject = f"{equal[0]} shows" if len(equal) == 1 else f"{in_words(equal)} share"
            return f"{subject} the best {figure}, but there are too few seeds to choose."
        if self.is_settled:
            return f"Use {pick.label}: {figure}."
        return f"Use {pick.label} for now: {figure}."

    @property
    def summary(self) -> str:
        """What the pick gains over the baseline, and what else its goal depends on."""
        sentences: list[str] = []
        if self.with_standing("best"):  # else nothing was tested
            sentences += self._describe_gain()
        if self.goal == "probabilities":
            sentences += describe_calibration(self.pick)
        if self.goal == "deferral":
            sentences += describe_kept_share(self.pick)
        return " ".join(sentences)

    @property
    def details(self) -> list[str]:
        """How the other rows stand, and where the pick is weak."""
        details: list[str] = []
        if self.goal == "probabilities":
            details += describe_rare_class(self.pick)
        if self.with_standing("best"):
            details += self._describe_ties()
            details += self._describe_weakness()
            details += self._describe_open_questions()
        details += self._describe_losers()
        return details

    @property
    def reasons(self) -> list[str]:
        """All sentences that follow the headline."""
        return [sentence for sentence in (self.summary, *self.details) if sentence]

    def _describe_gain(self) -> Iterator[str]:
        """Say how the pick compares with the baseline."""
        baseline = self.board.baseline
        cell = self.cells[self.pick]
        if baseline is self.pick:
            yield "It is the baseline, which no other method clearly beats by enough to matter."
            return
        if baseline is None or self._is_useless(self.pick):
            return
        if cell.difference is None or cell.difference.interval is None:
            return
        gain = -self.metric.loss(cell.difference.mean)
        least_gain = min(-self.metric.loss(bound) for bound in cell.difference.interval)
        versus = f"{baseline.label}, the baseline ({self.cells[baseline].text})"
        if cell.text == self.cells[baseline].text:
            yield f"It is level with {versus}."
        elif cell.verdict == "better":
            yield f"It beats {versus}, by at least {self.metric.text(least_gain)}."
        elif gain > 0:
            yield f"It leads {versus}, but that may be luck."
        else:
            yield f"It trails {versus}, by too little to matter."

    def _describe_ties(self) -> Iterator[str]:
        best = self.with_standing("best")
        leaders = self.with_standing("best", "tied")
        mentioned = [self.pick]
        if len(best) > 1:
            mentioned += best
            labels = in_words([entry.label for entry in best])
            yield f"{labels} share the best mean ({self.cells[best[0]].text})."
        others = [entry for entry in leaders if entry not in mentioned]
        if others:
            margin = self.board.margin(self.metric)
            yield f"As good, to within {margin:g}: {self._with_means(others)}."
        if len(leaders) > 1 and self.pick in leaders and math.isfinite(_seconds(self.pick)):
            yield f"None of these is clearly quicker or smaller than {self.pick.label}."

    def _describe_weakness(self) -> Iterator[str]:
        """Name the column in which the pick is clearly behind the largest share of the rows."""
        columns = self.board.cells
        ranks = {
            metric: self.board.ranked(metric).index(self.pick) + 1
            for metric, cells in columns.items()
            if self.pick in cells and cells[self.pick].standing == "behind"
        }
        if ranks:
            worst = max(ranks, key=lambda metric: ranks[metric] / len(columns[metric]))
            yield (
                f"It is weakest in {worst.title} ({columns[worst][self.pick].text}), in place "
                f"{ranks[worst]} of {len(columns[worst])}."
            )

    def _describe_open_questions(self) -> Iterator[str]:
        if self._may_be_chance and not self._is_useless(self.pick):
            yield f"It is not yet shown to beat chance ({_CHANCE_AUROC})."
        rivals = [entry for entry in self.with_standing("unsettled") if entry is not self.pick]
        if rivals:
            gap = self.cells[rivals[0]].gap
            data_name = "test data" if self.board.first.record.evaluate == "test" else "data"
            nearest = "it" if len(rivals) == 1 else rivals[0].label
            sentence = f"Too noisy to tell from the best: {self._with_means(rivals)}."
            if gap and gap.needed:
                sentence += f" Settling {nearest} would take {gap.needed.in_words(data_name)}."
            yield sentence
        if untested := self.with_standing("untested"):
            yield f"Not tested, for want of seeds: {self._with_means(untested)}."

    def _describe_losers(self) -> Iterator[str]:
        behind = [entry for entry in self.with_standing("behind") if not self._is_useless(entry)]
        if behind:
            yield f"Clearly behind: {self._with_means(behind)}."
        others = [entry for entry in self._ranked if entry is not self.pick]
        useless = [entry for entry in others if self._is_useless(entry)]
        if useless:
            chance = f"chance ({_CHANCE_AUROC})" if self.goal == "ood" else "deferring at random"
            yield f"No better than {chance}: {self._with_means(useless)}."

    @cached_property
    def _ranked(self) -> list[Entry]:
        return self.board.ranked(self.metric)

    @property
    def _may_be_chance(self) -> bool:
        """Whether the interval of the pick's AUROC reaches down to chance."""
        interval = self.cells[self.pick].estimate.interval
        return self.goal == "ood" and interval is not None and interval[0] <= _CHANCE_AUROC

    def _is_useless(self, entry: Entry) -> bool:
        """Tell whether a row's mean is no better than flagging or deferring at random."""
        if self.goal == "ood":
            return self._mean(entry) <= _CHANCE_AUROC
        if self.goal == "deferral":
            metric = self.board.task_metrics.random_deferral
            random_aurc = abs(metric.perfect - entry.mean(metric))
            return 0 < random_aurc <= self._mean(entry)
        return False

    def _with_means(self, entries: Sequence[Entry]) -> str:
        return in_words([f"{entry.label} ({self.cells[entry].text})" for entry in entries])

    def _mean(self, entry: Entry) -> float:
        """Return a row's mean, rounded so that equal rows compare as equal."""
        return round(self.cells[entry].estimate.mean, 9)

    def _model_size(self, entry: Entry) -> float:
        size = entry.first.record.files.get("model.pt", 0)
        return size / _BASELINE_SIZE_FACTOR if entry is self.board.baseline else size


def describe_kept_share(entry: Entry) -> Iterator[str]:
    """Say how many cases a row keeps under `metrics.max_error`, if that was set."""
    for metric in entry.first.measures:
        max_error = metric.target if metric.is_upper_limit else None
        if max_error and entry.has(kept_share(max_error)):
            yield (
                f"It keeps {entry.mean(kept_share(max_error)):.0%} of the cases, and with 95% "
                f"confidence errs on at most {100 * max_error:g}% of those."
            )


def describe_rare_class(entry: Entry) -> Iterator[str]:
    """Give the sensitivity and precision for the rarest class, which accuracy would hide."""
    recalls = [name for name in entry.first.record.metrics if name.startswith(RECALL)]
    if not recalls:
        return
    rarest = recalls[0].removeprefix(RECALL)  # a run records them from the rarest class on
    recall, precision = (imbalance_metric(prefix + rarest) for prefix in (RECALL, PRECISION))
    if not (recall and entry.has(recall)):
        return
    sentence = f"For the rare class {rarest}, it finds {entry.mean(recall):.0%} of the cases"
    if precision and entry.has(precision):
        sentence += f", and is right {entry.mean(precision):.0%} of the times that it names it"
    yield f"{sentence}."


def describe_calibration(entry: Entry) -> Iterator[str]:
    """Say whether a row is as often right as it says, which its NLL or CRPS alone does not tell."""
    runs = [run.plot_data for run in entry.runs if run.plot_data]
    if runs and entry.has(ECE):
        confidence = np.mean([run.confidence.mean() for run in runs])
        yield (
            f"It is {confidence:.1%} sure on average, and its confidence is off by about "
            f"{100 * entry.mean(ECE):.1f} points (ECE)."
        )
    for metric in entry.first.measures:
        if metric.name == "raw_coverage" and metric.target and entry.has(metric):
            yield (
                f"Its own {100 * metric.target:g}% intervals hold {entry.mean(metric):.1%} of the "
                "targets."
            )


def describe_cost(entry: Entry) -> str:
    """Give a row's times, with no test: the machine's load moves them more than seeds do."""
    if math.isinf(_seconds(entry)):
        return ""
    seconds = TRAIN.text(entry.total((TRAIN, FIT)))
    latency = LATENCY.text(entry.mean(LATENCY))
    return f"{entry.label} takes {seconds} s to train and fit, and {latency} ms per input."


def _seconds(entry: Entry) -> float:
    """Return a row's time to fit and to predict. An imported run has no times, and gets inf."""
    return entry.total(_TIMES) if all(map(entry.has, _TIMES)) else math.inf
