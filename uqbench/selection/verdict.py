"""Whether a blend is worth having, and what it gains over its best member, in plain sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from uqbench.core.data import Task
from uqbench.metrics.diagnosis import has_learned
from uqbench.pipeline.outcome import Outcome
from uqbench.reporting import statistics
from uqbench.reporting.board import Board
from uqbench.reporting.decisions import Decision
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import LATENCY, Metric
from uqbench.system.wording import in_words

FEW_ERRORS = 3


@dataclass(frozen=True)
class Verdict:
    board: Board  # of the members, each as a bag, and of their blend
    task: Task
    failures: Sequence[str]
    late: Sequence[str]  # the members that there was no time for

    @property
    def metric(self) -> Metric:
        return self.board.lineup.main

    @cached_property
    def blend(self) -> Entry | None:
        return next((e for e in self.board.entries if "weights" in e.first.record.fitted), None)

    @cached_property
    def single(self) -> Entry:
        return next(entry for entry in self.board.ranked(self.metric) if entry is not self.blend)

    @cached_property
    def pick(self) -> Entry:
        """The best member is the best of several on these very rows, which flatters it.

        So the blend gives way only if it also gains nothing over a member that other rows chose.
        A few groups or periods flatter a member most, so there only a clear lead counts.
        """
        if self.blend is None or self.board.cells[self.metric][self.blend].standing == "behind":
            return self.single
        if self._has_dependent_rows:
            return self.blend
        if not self._has_learned:
            return self.single
        fitted = self.blend.first.record.fitted
        gains = self.blend.mean(self.metric) < self.single.mean(self.metric) or fitted["gain"] > 0
        gains = gains or self._has_few_errors
        return self.blend if gains and len(fitted["weights"]) > 1 else self.single

    @property
    def is_settled(self) -> bool:
        decision = Decision(self.board, "probabilities")
        is_whole = not (self.failures or self.late) and self._has_learned
        return is_whole and decision.is_settled and decision.cells[self.pick].leads

    def reasons(self, about_scores: Sequence[str], final: Outcome) -> list[str]:
        late = [f"There was no time for {in_words(self.late)}."] if self.late else []
        about_model = *self._about_gain(final), *about_scores
        return [self._headline(), *self.failures, *late, *about_model]

    def _headline(self) -> str:
        cell = self.board.cells[self.metric][self.pick]
        figure = f"{self.metric.title} {cell.text}"
        figure += f" ({' to '.join(cell.bounds)})" if cell.bounds else ""
        if not self._has_learned:
            kept = f"The best single method is {self.pick.label}, with {figure}."
            if self.pick is self.blend:
                kept = f"The blend has {figure}."
            return f"Nothing was learned that clearly beats ignoring the inputs. {kept}"
        return f"Use {'the blend' if self.pick is self.blend else self.pick.label}: {figure}."

    def _about_gain(self, final: Outcome) -> Iterator[str]:
        if self.blend is None:
            return
        blend, single, metric = self.blend, self.single, self.metric
        texts = {entry: self.board.cells[metric][entry].text for entry in (blend, single)}
        if self.pick is single:
            yield f"A blend gains nothing over it ({texts[blend]}), so this simpler model is kept."
            return
        assert final.record
        weights = sorted(final.record.fitted["weights"].items(), key=lambda item: -item[1])
        shares = [f"{name} ({weight:.0%})" for name, weight in weights]
        yield f"It mixes {in_words(shares, len(shares))}."
        gain = statistics.difference(single.sample(metric), blend.sample(metric))
        span = " to ".join(metric.text(bound, "+") for bound in gain.interval or ())
        versus = f"the best single method, {single.label} ({texts[single]})"
        if gain.mean <= 0 and self._has_few_errors:
            yield (
                f"It trails {versus}, but these rows hold too few errors to rank the methods, and "
                "one method alone is easily too sure."
            )
        elif gain.mean <= 0 and self._has_dependent_rows:
            yield f"It trails {versus}, but on rows that depend on one another that may be luck."
        elif gain.mean <= 0:
            yield (
                f"It trails {versus}, but that one was picked on these very rows. Its predictions "
                "beat those of one that other rows pick."
            )
        else:
            is_sure = gain.interval and gain.interval[0] > 0
            yield (
                f"It gains {metric.text(gain.mean)}{span and f' ({span})'} over {versus}, which "
                f"{'is no' if is_sure else 'may be'} luck."
            )
        ratio = blend.mean(LATENCY) / single.mean(LATENCY)
        yield f"It takes {ratio:.{int(ratio < 10)}f} times as long to predict as that method."

    @property
    def _has_dependent_rows(self) -> bool:
        return bool(self.single.first.record.split_by)

    @cached_property
    def _has_few_errors(self) -> bool:
        plotted = self.single.first.plotted
        return bool(not self.task.target and plotted and plotted.losses.sum() < FEW_ERRORS)

    @cached_property
    def _has_learned(self) -> bool:
        """Of the blend where there is one, since no choice among the members flatters it."""
        folder = (self.blend or self.single).first.folder
        return has_learned(folder.predictions("val", scores=()), self.task)
