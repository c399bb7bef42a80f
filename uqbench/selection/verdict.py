"""Decides between a blend and its best member, and gives the reasons in plain sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from uqbench.core.data import Task
from uqbench.metrics.diagnosis import has_learned
from uqbench.pipeline.job import Job
from uqbench.reporting import statistics
from uqbench.reporting.board import Board
from uqbench.reporting.decisions import Decision
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import LATENCY, Metric
from uqbench.results.result import Result
from uqbench.selection.options import ChooseOptions
from uqbench.system.wording import in_words

FEW_ERRORS = 3


class Candidate(NamedTuple):
    """A bag of one member, or the blend, with its result on validation rows."""

    job: Job
    result: Result


@dataclass(frozen=True)
class Verdict:
    board: Board  # of the candidates
    candidates: Sequence[Candidate]
    options: ChooseOptions
    task: Task
    failures: Sequence[str]  # a sentence for each member that failed
    late: Sequence[str]  # the names of the members that there was no time for

    def candidate(self, entry: Entry) -> Candidate:
        """Return the candidate behind a row of the board."""
        key = entry.first.record.key
        return next(other for other in self.candidates if other.result.record.key == key)

    @cached_property
    def decision(self) -> Decision:
        """The ranking that decides. A blend is fitted for its probabilities, whatever the goal."""
        goal = self.options.goal if self.options.is_single else "probabilities"
        return Decision(self.board, goal)

    @property
    def metric(self) -> Metric:
        return self.decision.metric

    @cached_property
    def blend(self) -> Entry | None:
        """The row of the members' blend, if one was tried. It is the last candidate."""
        if self.options.is_single or len(self.candidates) == 1:
            return None
        key = self.candidates[-1].result.record.key
        return next(entry for entry in self.board.entries if entry.first.record.key == key)

    @cached_property
    def best_member(self) -> Entry:
        return next(entry for entry in self.board.ranked(self.metric) if entry is not self.blend)

    @cached_property
    def pick(self) -> Entry:
        """The blend, unless the best member is as good.

        That member is the best of several on these very rows, which flatters it. So the blend gives
        way only if it also gains nothing over a member that other rows chose. A few groups or
        periods flatter a member most, so there only a clear lead counts.
        """
        blend, member = self.blend, self.best_member
        if blend is None or self.board.cells[self.metric][blend].standing == "behind":
            return member
        if self._has_dependent_rows:
            return blend
        fitted = blend.first.record.fitted
        if not self._has_learned or len(fitted["weights"]) == 1:
            return member
        beats_member = blend.mean(self.metric) < member.mean(self.metric)
        beats_cross_fitted_pick = fitted["gain"] > 0
        return blend if beats_member or beats_cross_fitted_pick or self._has_few_errors else member

    @property
    def is_settled(self) -> bool:
        """Whether no other candidate, compared or not, may yet turn out clearly better."""
        if self.failures or self.late or not self._has_learned:
            return False
        return self.decision.is_settled and self.decision.cells[self.pick].leads

    def headline(self, figure: str) -> str:
        """Return the sentence that names the pick, with the `figure` that it reaches."""
        is_blend = self.pick is self.blend
        if self._has_learned:
            return f"Use {'the blend' if is_blend else self.pick.label}: {figure}."
        nothing = "Nothing was learned that clearly beats ignoring the inputs."
        if is_blend:
            return f"{nothing} The blend has {figure}."
        return f"{nothing} The best single method is {self.pick.label}, with {figure}."

    def reasons(self, weights: dict[str, float]) -> Iterator[str]:
        """Yield the sentences that follow the headline. `weights` are those of the final model."""
        yield from self.failures
        if self.late:
            yield f"There was no time for {in_words(self.late)}."
        if self.pick is not self.blend and (about := self.pick.first.record.about):
            yield f"{self.pick.label}: {about}"
        if self.blend is None:
            yield from self._about_runner_up()
        elif self.pick is self.best_member:
            figure = self._text(self.blend)
            yield f"A blend gains nothing over it ({figure}), so this simpler model is kept."
        else:
            by_weight = sorted(weights.items(), key=lambda item: -item[1])
            shares = [f"{name} ({weight:.0%})" for name, weight in by_weight]
            yield f"It mixes {in_words(shares, len(shares))}."
            yield self._about_gain(self.blend)
            ratio = self.blend.mean(LATENCY) / self.best_member.mean(LATENCY)
            times = f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}"
            yield f"It takes {times} times as long to predict as that method."

    def _about_runner_up(self) -> Iterator[str]:
        _, *others = self.board.ranked(self.metric)
        if others:
            is_behind = self.board.cells[self.metric][others[0]].standing == "behind"
            standing = "is clearly behind" if is_behind else "may be as good"
            yield f"The next best, {others[0].label} ({self._text(others[0])}), {standing}."

    def _about_gain(self, blend: Entry) -> str:
        member, metric = self.best_member, self.metric
        versus = f"the best single method, {member.label} ({self._text(member)})"
        gain = statistics.difference(member.sample(metric), blend.sample(metric))
        if gain.mean > 0:
            if gain.interval and gain.interval[0] > 0:
                return f"The blend clearly beats {versus}."
            return f"The blend leads {versus}, which may be luck."
        if self._has_few_errors:
            return (
                f"The blend trails {versus}, but these rows hold too few errors to rank the "
                "methods, and one method alone is easily too sure."
            )
        if self._has_dependent_rows:
            return f"The blend trails {versus}, but on dependent rows that may be luck."
        return (
            f"The blend trails {versus}, but only in hindsight. A single method that is picked on "
            "some rows does worse than the blend on the others."
        )

    def _text(self, entry: Entry) -> str:
        return self.board.cells[self.metric][entry].text

    @property
    def _has_dependent_rows(self) -> bool:
        return bool(self.best_member.first.record.split_by)

    @cached_property
    def _has_few_errors(self) -> bool:
        if self.task.target:
            return False
        errors = self.candidate(self.best_member).result.predictions["val"].losses
        return bool(errors.sum() < FEW_ERRORS)

    @cached_property
    def _has_learned(self) -> bool:
        """Whether it beats ignoring the inputs. The blend is judged, as no pick flatters it."""
        result = self.candidate(self.blend or self.best_member).result
        return has_learned(result.predictions["val"], self.task)
