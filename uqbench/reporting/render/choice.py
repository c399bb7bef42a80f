"""The part of the page that shows the model of `uqbench choose`."""

from typing import NamedTuple

import numpy as np

from uqbench.figures.line_styles import LineStyle
from uqbench.figures.plots import Axis, Plot, Series
from uqbench.figures.style import BLUE, GREY, house_style
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.subgroups import MeanInterval, wilson_interval
from uqbench.reporting.board import Board
from uqbench.reporting.confusions import Confusions
from uqbench.reporting.model_card import QUALITY, THE_MODEL, WEAKNESSES, describe_subject
from uqbench.reporting.render.candidates import candidates_plot, candidates_table, choice_metric
from uqbench.reporting.render.galleries import Panel, example_panels, reliability_of
from uqbench.reporting.runs import Run, read_runs
from uqbench.reporting.score_meanings import SCORE_MEANINGS
from uqbench.results.choice import ChoiceRecord, read_choice
from uqbench.results.privacy import shows_examples
from uqbench.results.store import Store
from uqbench.results.survey import DAMAGE, describe_damage

_LEADING_SENTENCES = 2  # the others are a click away
_MAX_BARS = 8
_MAX_NAME_LENGTH = 20


class Card(NamedTuple):
    """One topic of a choice."""

    heading: str
    lead: list[str]
    details: list[str]
    plot: Plot | None


class ChoiceView:
    """All that the page shows of a choice. It reads chosen/, since runs/ may have moved on."""

    def __init__(self, store: Store, record: ChoiceRecord) -> None:
        self.record = record
        self.metric = choice_metric(record, record.metric)
        self.candidates = candidates_table(record)
        self.confusions: Confusions | None = None
        self.examples: list[Panel] = []
        self.hides_examples = False
        self._plots = {THE_MODEL: candidates_plot(record)}

        survey = read_runs([store.chosen])
        self.damaged = survey.damaged
        self.run = survey.runs[0] if survey.runs else None
        if self.run:
            try:
                self._draw(self.run)
            except DAMAGE as error:
                self.damaged.append(describe_damage(store.chosen.path, error))

    @classmethod
    def read(cls, store: Store) -> "ChoiceView | None":
        record = read_choice(store)
        return cls(store, record) if record else None

    @property
    def title(self) -> str:
        return describe_subject(self.run.record) if self.run else "Your model"

    @property
    def cards(self) -> list[Card]:
        topics = self.record.topics or {THE_MODEL: self.record.reasons[1:]}
        cards = []
        for heading, sentences in topics.items():
            lead, details = sentences[:_LEADING_SENTENCES], sentences[_LEADING_SENTENCES:]
            if heading == THE_MODEL:
                details += self._describe_scores()
            cards.append(Card(heading, lead, details, self._plots.get(heading)))
        return cards

    def is_of(self, run: Run) -> bool:
        """Tell whether the choice is a copy of this run."""
        return self.run is not None and self.run.record.checksums == run.record.checksums

    def is_on(self, board: Board) -> bool:
        return any(self.is_of(entry.first) for entry in board.entries)

    def is_newer_than(self, runs: list[Run]) -> bool:
        """Tell whether no run has finished since the choice was made."""
        if self.run is None:
            return False
        return all(run.record.finished_at <= self.run.record.finished_at for run in runs)

    def _describe_scores(self) -> list[str]:
        """Say what the scores measure by which the model flags inputs and ranks its errors."""
        if self.run is None:
            return []
        scores = dict.fromkeys((self.run.record.ood_score, self.run.record.error_score))
        return [
            f"The score {score} measures {SCORE_MEANINGS[score]}."
            for score in scores
            if score in SCORE_MEANINGS
        ]

    def _draw(self, run: Run) -> None:
        record = run.record
        outputs = run.content.predictions(record.evaluate, scores=())
        self._plots[QUALITY] = reliability_of([run], BLUE)
        self._plots[WEAKNESSES] = _group_plot(run)
        if isinstance(outputs, ClassificationOutputs):
            self.confusions = Confusions.count(outputs, record.class_names)
            if not self._plots[WEAKNESSES]:
                self._plots[WEAKNESSES] = _class_plot(outputs, record.class_names)
        if shows_examples(run.config):
            with house_style():
                self.examples = list(example_panels(run))
        else:
            self.hides_examples = record.modality in ("image", "text")


def _group_plot(run: Run) -> Plot | None:
    """Plot how well the groups of `metrics.by` are predicted, if there are any."""
    metric, groups = run.task_metrics.point, run.content.groups().groups
    if not groups:
        return None
    figures = [(f"{group.column}: {group.group}", group.metrics[metric.name]) for group in groups]
    figures.sort(key=lambda figure: -metric.loss(figure[1].mean))
    return _worst_first(figures, metric.title, "group", metric.is_fraction)


def _class_plot(outputs: ClassificationOutputs, class_names: list[str]) -> Plot:
    """Plot the share of each class that is found."""
    figures = []
    for label in np.unique(outputs.labels):
        is_member = outputs.labels == label
        clusters = None if outputs.groups is None else outputs.groups[is_member]
        is_found = outputs.correct[is_member].astype(float)
        figures.append((class_names[label], wilson_interval(is_found, clusters)))
    figures.sort(key=lambda figure: figure[1].mean)
    return _worst_first(figures, "Share found", "class", is_fraction=True)


def _worst_first(
    figures: list[tuple[str, MeanInterval]], title: str, noun: str, is_fraction: bool
) -> Plot:
    shown = figures[:_MAX_BARS]
    series = []
    for index, (name, (mean, low, high)) in enumerate(shown):
        label = name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"
        note = f"{mean:.0%}" if is_fraction else f"{mean:.3g}"
        style = LineStyle(GREY if index else BLUE)
        series.append(Series(label, style, mean, len(shown) - index - 0.5, note, (low, high)))
    ends = [figure[1:] for _, figure in shown]
    x = Axis.around(title, ends, within=(0, 1 if is_fraction else np.inf))
    scope = f"of each {noun}" if len(figures) == len(shown) else f"for the {len(shown)} worst"
    caption = f"{title} {scope}, with 95% intervals."
    return Plot("weakest", caption, "rows", x, Axis("", 0, len(shown)), series)
