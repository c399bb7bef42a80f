"""All that `predict` says of some inputs, given the model's outputs on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.runtime.gaps import Ask, new_gaps
from uqbench.runtime.given import Inputs
from uqbench.runtime.groups import Grouping
from uqbench.runtime.layout import Layout
from uqbench.runtime.reasons import Usual, explain_flags
from uqbench.runtime.rules import Answers, Arrays, Rules

GAP_LOSS = "gap_loss"  # a further output where rows have new gaps: the loss that those add


@dataclass(frozen=True)
class Answerer:
    """Applies a model's rules, flags the rows that rest on a new gap, and gives the reasons."""

    rules: Rules
    class_names: Sequence[str]
    layout: Layout | None  # None unless the model reads a table
    usual: Usual | None

    @property
    def grouping(self) -> Grouping | None:
        return self.rules.thresholds.grouping

    def groups_of(self, inputs: Inputs) -> np.ndarray | None:
        """Return each input's groups of `metrics.by` as [N, columns], if the model has any."""
        if self.grouping and inputs.sheet:
            return self.grouping.places(inputs.sheet)
        return None

    def __call__(
        self, inputs: Inputs, outputs: Arrays, mark_bad_rows: bool, predict_rows: Ask
    ) -> Answers:
        """Return the answers for `inputs`, on which the model gave `outputs`.

        A row without an answer raises an error, unless `mark_bad_rows`. `predict_rows` runs the
        model on further rows, in which other values stand in for the new gaps.
        """
        errors = inputs.errors(outputs, mark_bad_rows)
        always_flagged = inputs.is_stray
        gaps = None
        if self.layout:
            gaps = new_gaps(inputs, outputs, self.layout, self.usual, predict_rows)
        decisive_gaps = {}
        if gaps:
            always_flagged = gaps.matter if always_flagged is None else always_flagged | gaps.matter
            outputs = {**outputs, GAP_LOSS: gaps.added_loss}
            decisive_gaps = {name: is_gap & gaps.matter for name, is_gap in gaps.by_column.items()}
        answers = self.rules.answers(outputs, errors, always_flagged, self.groups_of(inputs))
        reasons = explain_flags(
            answers, inputs, self.layout, self.usual, self.class_names, decisive_gaps
        )
        return answers._replace(reasons=reasons)
