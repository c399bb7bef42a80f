"""All that `predict` says of some inputs, given the model's outputs on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.runtime.gaps import PredictSheet, measure_new_gaps
from uqbench.runtime.layout import Layout
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.mondrian import Grouping
from uqbench.runtime.reasons import ColumnProfile, explain_flags
from uqbench.runtime.rules import Answers, Arrays, Rules

GAP_LOSS = "gap_loss"  # a further output where rows have new gaps: the loss that those add


@dataclass(frozen=True)
class Answerer:
    """The step that applies a model's rules, flags rows that rest on a new gap, and says why."""

    rules: Rules
    class_names: Sequence[str]
    layout: Layout | None  # None unless the model reads a table
    profile: ColumnProfile | None  # what that table's columns were like in training

    @property
    def grouping(self) -> Grouping | None:
        return self.rules.thresholds.grouping

    def group_indices(self, inputs: Inputs) -> np.ndarray | None:
        """Return each input's groups of `metrics.by` as [N, columns], if the model has any."""
        if self.grouping and inputs.sheet:
            return self.grouping.group_indices(inputs.sheet)
        return None

    def __call__(
        self, inputs: Inputs, outputs: Arrays, marks_bad_rows: bool, predict_rows: PredictSheet
    ) -> Answers:
        """Return the answers for `inputs`, on which the model gave `outputs`.

        A row without an answer raises an error, unless `marks_bad_rows`. `predict_rows` runs the
        model on further rows, in which other values stand in for the new gaps.
        """
        errors = inputs.errors(outputs, marks_bad_rows)
        always_flagged = inputs.has_outlier
        gaps = None
        if self.layout:
            gaps = measure_new_gaps(inputs, outputs, self.layout, self.profile, predict_rows)
        decisive_gaps = {}
        if gaps:
            if always_flagged is None:
                always_flagged = gaps.is_decisive
            else:
                always_flagged = always_flagged | gaps.is_decisive
            outputs = {**outputs, GAP_LOSS: gaps.added_loss}
            decisive_gaps = {
                name: is_gap & gaps.is_decisive for name, is_gap in gaps.by_column.items()
            }
        answers = self.rules.answers(outputs, errors, always_flagged, self.group_indices(inputs))
        reasons = explain_flags(
            answers, inputs, self.layout, self.profile, self.class_names, decisive_gaps
        )
        return answers._replace(reasons=reasons)
