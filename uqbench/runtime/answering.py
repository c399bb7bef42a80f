"""From inputs and a model's outputs on them to all that `predict` says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbench.runtime.gaps import Ask, new_gaps
from uqbench.runtime.given import Inputs
from uqbench.runtime.groups import Grouping
from uqbench.runtime.layout import Layout
from uqbench.runtime.reasons import Usual, reasons_for
from uqbench.runtime.rules import Answers, Arrays, Rules

GAP_LOSS = "gap_loss"  # an output of rows with new gaps: the loss that those add


@dataclass(frozen=True)
class Answerer:
    rules: Rules
    class_names: Sequence[str]
    layout: Layout | None
    usual: Usual | None

    @cached_property
    def grouping(self) -> Grouping | None:
        return Grouping.restore(by) if (by := self.rules.thresholds.get("by")) else None

    def groups_of(self, read: Inputs) -> np.ndarray | None:
        return self.grouping.places(read.sheet) if self.grouping and read.sheet else None

    def __call__(self, read: Inputs, outputs: Arrays, marks: bool, ask: Ask) -> Answers:
        errors, is_odd = read.errors(outputs, marks), read.is_stray
        gaps = new_gaps(read, outputs, self.layout, self.usual, ask) if self.layout else None
        decisive_gaps = {}
        if gaps:
            is_odd = gaps.matter if is_odd is None else is_odd | gaps.matter
            outputs = {**outputs, GAP_LOSS: gaps.added_loss}
            decisive_gaps = {name: is_gap & gaps.matter for name, is_gap in gaps.by_column.items()}
        answers = self.rules.answers(outputs, errors, is_odd, self.groups_of(read))
        reasons = reasons_for(
            answers, read, self.layout, self.usual, self.class_names, decisive_gaps
        )
        return answers._replace(reasons=reasons)
