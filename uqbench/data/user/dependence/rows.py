"""The labelled rows that are searched, and how similar any pairs of them are."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbench.core.texts import row_hashes
from uqbench.data.readers.tabular.time_order import Times
from uqbench.data.user.column_values import ColumnValues, Pairs, mid_ranks

_MAX_COMPARED_INPUTS = 30
_MAX_COMPARED_PAIRS = 5000
_SIGNIFICANT_STANDARD_ERRORS = 4


@dataclass(frozen=True, eq=False)
class SearchColumn:
    """A column as the search sees it. It may be an input, name a unit, or tell the time.

    Attributes:
        name: Its name in the user's data.
        variable: Its values.
        is_gap: [N] whether each row lacks a value.
        is_input: Whether the model gets it.
        may_be_id_or_time: False if it must stay a plain input, as when the user gave its type.
        dates: Each way to read it as dates or periods, if there is any.
    """

    name: str
    variable: ColumnValues
    is_gap: np.ndarray
    is_input: bool = True
    may_be_id_or_time: bool = True
    dates: Sequence[Times] = ()

    @classmethod
    def from_numbers(cls, name: str, values: np.ndarray) -> "SearchColumn":
        return cls(name, ColumnValues(values, is_category=False), np.isnan(values))

    @property
    def values(self) -> np.ndarray:
        return self.variable.values

    @property
    def is_category(self) -> bool:
        return self.variable.is_category

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's index among the column's sorted distinct values."""
        return self.variable.codes()

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows that have each distinct value."""
        return np.bincount(self.codes)

    @property
    def n_distinct(self) -> int:
        return len(self.counts)

    @cached_property
    def tie_probability(self) -> float:
        """The chance that two random rows agree. Its inverse is the effective number of values."""
        return float(np.square(self.counts / len(self.codes)).sum())

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's rank from 0 to 1. Ties share their middle rank, and gaps come last."""
        return mid_ranks(self.codes).astype(np.float32)

    @cached_property
    def is_integer(self) -> bool:
        """Whether the column holds nothing but whole numbers and gaps."""
        return not self.is_category and not np.nansum(self.values % 1)

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the column's numbers only rise, or only fall, from each row to the next."""
        steps = np.diff(self.codes[~self.is_gap])
        return not self.is_category and bool((steps >= 0).all() or (steps <= 0).all())

    @cached_property
    def is_in_blocks(self) -> bool:
        """Whether the rows of each value stand together."""
        return np.count_nonzero(np.diff(self.codes)) == self.n_distinct - 1

    def similarity(self, pairs: Pairs) -> float:
        """Return 1 if the paired rows always agree, and 0 if no more than any two rows do.

        That is Cohen's kappa for categories, and close to Spearman's correlation for numbers.
        """
        first, second = pairs
        if not (len(first) and self._difference_by_chance):
            return 0.0
        if self.is_category:
            differences = self.codes[first] != self.codes[second]
        else:
            differences = np.square(self.ranks[first] - self.ranks[second])
        return float(1 - differences.mean() / self._difference_by_chance)

    @cached_property
    def _difference_by_chance(self) -> float:
        """The mean difference between two random rows, as `similarity` measures it."""
        if self.is_category:
            return 1 - self.tie_probability
        return 2 * float(self.ranks.var(dtype=np.float64))


@dataclass(frozen=True, eq=False)
class Rows:
    """The labelled examples that are searched.

    Attributes:
        labels: [N] classes as integers, or targets as floats.
        columns: The columns of a table or of short vectors.
        signals: [N, D] inputs that have no columns with a meaning of their own, as vectors. These
            are thumbnails, pooled series or embeddings, and only copies lie close together.
        colours: [N, D] the colour histograms of photos, as `signals.to_colours` gives them.
        texts: Each row's text, if the rows have one.
    """

    labels: np.ndarray
    columns: Sequence[SearchColumn] = ()
    signals: np.ndarray | None = None
    colours: np.ndarray | None = None
    texts: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def label(self) -> SearchColumn:
        """The labels as a column."""
        return SearchColumn("label", ColumnValues.of_labels(self.labels), np.zeros(len(self), bool))

    @cached_property
    def inputs(self) -> list[SearchColumn]:
        """The input columns that vary."""
        return [column for column in self.columns if column.is_input and column.n_distinct > 1]

    def inputs_without(self, column: SearchColumn) -> list[SearchColumn]:
        return [other for other in self.inputs if other is not column]

    @cached_property
    def first_copies(self) -> np.ndarray:
        """The first row with the same inputs as each row, but for a text's case and punctuation."""
        values = self.signals
        if values is None:
            # The zeros let this work without any input.
            values = np.column_stack([np.zeros(len(self)), *(c.values for c in self.inputs)])
        keys: Sequence[Hashable] = row_hashes(values)
        if self.texts is not None:
            words = (tuple(re.findall(r"\w+", text.casefold())) or text for text in self.texts)
            keys = list(zip(words, keys, strict=True))
        first_rows: dict[Hashable, int] = {}
        return np.array([first_rows.setdefault(key, row) for row, key in enumerate(keys)])

    def input_similarities(self, pairs: Pairs, without: SearchColumn | None = None) -> np.ndarray:
        """Return how similar the paired rows are in each compared input, or [0] without any."""
        first, second = pairs
        step = 1 + len(first) // _MAX_COMPARED_PAIRS
        sample = first[::step], second[::step]
        columns = [column for column in self._compared_inputs if column is not without]
        return np.array([column.similarity(sample) for column in columns] or [0.0])

    @cached_property
    def _compared_inputs(self) -> list[SearchColumn]:
        """Evenly spaced selections of the input columns and of the signals' dimensions."""
        columns = self.inputs[:: _selection_step(len(self.inputs))]
        if self.signals is not None:
            dimensions = self.signals.T[:: _selection_step(self.signals.shape[1])]
            columns += [SearchColumn.from_numbers("", values) for values in dimensions]
        return columns


def significant_similarity(pairs: Pairs) -> float:
    """Return a similarity that this many pairs of independent rows almost never reach."""
    n_pairs = len(pairs[0])
    return _SIGNIFICANT_STANDARD_ERRORS / (n_pairs + 1) ** 0.5


def _selection_step(n_inputs: int) -> int:
    """Return the stride that leaves at most `_MAX_COMPARED_INPUTS` of these inputs."""
    return max(math.ceil(n_inputs / _MAX_COMPARED_INPUTS), 1)
