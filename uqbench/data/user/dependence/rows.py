"""The labelled rows that are searched, and how similar any pairs of them are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbench.core.texts import row_keys
from uqbench.data.readers.tabular.times import Times
from uqbench.data.user.likeness import Variable

Pairs = tuple[np.ndarray, np.ndarray]  # the first row of each pair, and the second
_MOST_COMPARED_INPUTS, _MOST_COMPARED_PAIRS = 30, 5000
_CLEAR_ERRORS = 4


@dataclass(frozen=True, eq=False)
class Column:
    """A column that may be an input, name a unit, or tell the time."""

    name: str
    variable: Variable
    is_gap: np.ndarray
    is_input: bool = True
    is_free: bool = True  # False if it must stay a plain input, as when the user gave its type
    dates: Sequence[Times] = ()  # the ways to read it as dates or periods, if there are any

    @classmethod
    def of_numbers(cls, name: str, values: np.ndarray) -> "Column":
        return cls(name, Variable(values, False), np.isnan(values))

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's place among the column's distinct values, in their order."""
        return self.variable.codes()

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows have each distinct value."""
        return np.bincount(self.codes)

    @cached_property
    def chance_of_a_tie(self) -> float:
        """The chance that two random rows agree. Its inverse is the effective number of values."""
        return float(np.square(self.counts / len(self.codes)).sum())

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's rank from 0 to 1. Ties share their middle rank, and gaps come last."""
        middles = (self.counts.cumsum() - self.counts / 2) / len(self.codes)
        return middles.astype(np.float32)[self.codes]

    @cached_property
    def is_whole(self) -> bool:
        """Whether the column holds nothing but whole numbers and gaps."""
        return not self.variable.is_category and not np.nansum(self.variable.values % 1)

    @cached_property
    def is_sorted(self) -> bool:
        """Whether its numbers only rise, or only fall, from each row to the next."""
        steps = np.diff(self.codes[~self.is_gap])
        return not self.variable.is_category and bool((steps >= 0).all() or (steps <= 0).all())

    @cached_property
    def is_in_blocks(self) -> bool:
        """Whether the rows of each value stand together."""
        return np.count_nonzero(np.diff(self.codes)) == len(self.counts) - 1

    def similarity(self, pairs: Pairs) -> float:
        """Return 1 if the paired rows always agree, and 0 if no more than any two rows do."""
        first, second = pairs
        if not (len(first) and self._chance_difference):
            return 0.0
        if self.variable.is_category:
            differences = self.codes[first] != self.codes[second]
        else:
            differences = np.square(self.ranks[first] - self.ranks[second])
        return float(1 - differences.mean() / self._chance_difference)

    @cached_property
    def _chance_difference(self) -> float:
        if self.variable.is_category:
            return 1 - self.chance_of_a_tie
        return 2 * float(self.ranks.var(dtype=np.float64))


@dataclass(frozen=True, eq=False)
class Rows:
    """Labelled examples, described by columns, by signals, or by both."""

    labels: np.ndarray  # [N] classes as integers, or targets as floats
    columns: Sequence[Column] = ()
    signals: np.ndarray | None = None  # [N, D], such as thumbnails, which are near only as copies
    texts: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def label(self) -> Column:
        return Column("label", Variable.of_labels(self.labels), np.zeros(len(self), bool))

    @cached_property
    def inputs(self) -> list[Column]:
        """The input columns that vary."""
        return [column for column in self.columns if column.is_input and len(column.counts) > 1]

    @cached_property
    def originals(self) -> np.ndarray:
        """The first row that equals each row. Texts may differ in their case and punctuation."""
        values = self.signals
        if values is None:
            columns = (column.variable.values for column in self.inputs)
            values = np.column_stack([np.zeros(len(self)), *columns])
        keys: Sequence[object] = row_keys(values)
        if self.texts is not None:
            words = (tuple(re.findall(r"\w+", text.casefold())) or text for text in self.texts)
            keys = list(zip(words, keys, strict=True))
        first_rows: dict[object, int] = {}
        return np.array([first_rows.setdefault(key, row) for row, key in enumerate(keys)])

    def input_similarities(self, pairs: Pairs, without: Column | None = None) -> np.ndarray:
        """Return how similar the paired rows are in each of some inputs, or [0] if none is left."""
        step = 1 + len(pairs[0]) // _MOST_COMPARED_PAIRS
        sample = pairs[0][::step], pairs[1][::step]
        others = [column for column in self._compared if column is not without]
        return np.array([column.similarity(sample) for column in others] or [0.0])

    @cached_property
    def _compared(self) -> list[Column]:
        columns = _spread_over(self.inputs)
        if self.signals is not None:
            columns += [Column.of_numbers("", values) for values in _spread_over(self.signals.T)]
        return columns


def chance_similarity(pairs: Pairs) -> float:
    """Return a similarity that so many pairs of independent rows almost never reach."""
    return _CLEAR_ERRORS / (len(pairs[0]) + 1) ** 0.5


def with_next_value(values: np.ndarray) -> Pairs:
    """Pair the rows of each value, one to one and at random, with rows of the next larger value."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    _, starts, counts = np.unique(values[order], return_index=True, return_counts=True)
    partners = np.arange(len(order)) + np.repeat(counts, counts)
    ends_of_next = np.repeat(np.append(starts[1:] + counts[1:], 0), counts)
    has_partner = partners < ends_of_next
    return order[has_partner], order[partners[has_partner]]


def where(pairs: Pairs, is_kept: np.ndarray) -> Pairs:
    return pairs[0][is_kept], pairs[1][is_kept]


def _spread_over(items: Sequence | np.ndarray) -> list:
    return list(items[:: 1 + (len(items) - 1) // _MOST_COMPARED_INPUTS or 1])
