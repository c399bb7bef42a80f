"""Which classes a model takes for which: a matrix for a few classes, and a list for many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbench.metrics.outputs import ClassificationOutputs

_MAX_CLASSES_IN_MATRIX = 15  # a larger one does not fit a page
_LISTED_PAIRS = 12


class Confusion(NamedTuple):
    """How often one class gets one answer."""

    truth: str
    answer: str
    examples: int
    share: float  # of the true class


@dataclass(frozen=True, eq=False)
class Confusions:
    """The number of examples for each true class and each predicted one."""

    class_names: Sequence[str]
    counts: np.ndarray  # [true classes, predicted classes]

    @classmethod
    def count(cls, outputs: ClassificationOutputs, class_names: Sequence[str]) -> "Confusions":
        counts = np.zeros((len(class_names), len(class_names)), int)
        np.add.at(counts, (outputs.labels, outputs.log_probs.argmax(axis=1)), 1)
        return cls(class_names, counts)

    @property
    def errors(self) -> int:
        return int(self.counts.sum() - self.counts.trace())

    @property
    def fits_a_matrix(self) -> bool:
        return len(self.class_names) <= _MAX_CLASSES_IN_MATRIX

    @property
    def rows(self) -> list[list[Confusion]]:
        """The matrix, with a row for each true class that has examples."""
        answers = range(len(self.class_names))
        present = np.flatnonzero(self.counts.sum(axis=1)).tolist()
        return [[self._at(truth, answer) for answer in answers] for truth in present]

    @property
    def commonest(self) -> list[Confusion]:
        """The commonest errors. Of two that are equally common, the one of a smaller class wins."""
        is_error = ~np.eye(len(self.counts), dtype=bool) & (self.counts > 0)
        pairs = [self._at(truth, answer) for truth, answer in np.argwhere(is_error)]
        return sorted(pairs, key=lambda pair: (-pair.examples, -pair.share))[:_LISTED_PAIRS]

    def _at(self, truth: int, answer: int) -> Confusion:
        examples = int(self.counts[truth, answer])
        share = examples / int(self.counts[truth].sum())
        return Confusion(self.class_names[truth], self.class_names[answer], examples, share)
