"""From inputs and a model's outputs on them to all that `predict` says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbench.runtime.given import Inputs
from uqbench.runtime.groups import Grouping
from uqbench.runtime.layout import Layout
from uqbench.runtime.reasons import Usual, reasons_for
from uqbench.runtime.rules import Answers, Arrays, Rules
from uqbench.runtime.sheet import Sheet

Ask = Callable[[Sheet], Arrays]  # the model's outputs on further rows of a table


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

    def __call__(
        self, read: Inputs, outputs: Arrays, marks: bool, ask: Ask | None = None
    ) -> Answers:
        errors = read.errors(outputs, marks)
        answers = self.rules.answers(outputs, errors, read.is_stray, self.groups_of(read))
        reasons = reasons_for(answers, read, self.layout, self.usual, self.class_names)
        return answers._replace(reasons=reasons)
