"""The encoders of a table's columns, one for numbers and one for categories.

Models are stored with the fields of `Numbers` and `Categories`, so those keep their names.
"""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqbench.runtime.far_values import is_far, is_missing_code
from uqbench.runtime.spelling import DecimalMark, caseless, folded, numeric_value

UNKNOWN = -1  # the index of a text that is not among the known ones
_LEADING_ZERO = re.compile(r"0\d")


@dataclass(frozen=True)
class Numbers:
    """The encoder of a numeric column: its standardised value, and an indicator of gaps.

    The indicator is a second input, which is there only if training had gaps.
    """

    name: str
    fill: float  # the training median, which is imputed for a gap
    mean: float
    deviation: float
    marks_gaps: bool  # whether there is an indicator
    unit: str = ""
    # Training had far values beyond these limits, and read them as gaps.
    low: float | None = None
    high: float | None = None
    # The far values that stand for "unknown". It is None in format 1, where every far value did.
    codes: list[float] | None = None
    currency: str = ""
    has_percent: bool = False  # whether training wrote its values as 45%
    has_truths: bool = False  # whether training wrote its values as words, such as yes and no
    decimal: DecimalMark | None = None  # its own decimal mark, if the table's columns differ in it

    @property
    def takes_truths(self) -> bool:
        """Whether true and false mean 1 and 0 in this column."""
        # Only a column of zeros and ones has the variance of a Bernoulli variable.
        is_binary = math.isclose(self.deviation**2, self.mean * (1 - self.mean))
        return self.has_truths or is_binary

    @property
    def input_names(self) -> list[str]:
        if self.marks_gaps:
            return [self.name, f"{self.name} is missing"]
        return [self.name]

    def is_far(self, values: np.ndarray) -> np.ndarray:
        """Mark the values beyond the limits, whether they are outliers or codes for "unknown"."""
        return is_far(values, self.low, self.high)

    def is_outlier(self, values: np.ndarray) -> np.ndarray:
        """Mark the values beyond the limits that are no code for "unknown"."""
        is_beyond = self.is_far(values)
        if not is_beyond.any():
            return is_beyond
        codes = self.codes
        if codes is None:
            codes = list(filter(is_missing_code, set(values[is_beyond].tolist())))
        return is_beyond & ~np.isin(values, codes)

    def encode(self, values: np.ndarray, out: np.ndarray, keeps_outliers: bool = False) -> None:
        """Write the inputs for values [N] to `out` [N, 1 or 2]. A far value counts as a gap."""
        is_gap = np.isnan(values) | self.is_far(values)
        if keeps_outliers and self.codes is not None:
            is_gap &= ~self.is_outlier(values)
        out[:, 0] = (np.where(is_gap, self.fill, values) - self.mean) / self.deviation
        out[:, 1:] = is_gap[:, None]


@dataclass(frozen=True)
class Categories:
    """The one-hot encoder of a categorical column, in which an empty cell is a category too.

    An unknown category joins the rare ones if those are pooled, and is otherwise all zeros.
    """

    name: str
    keys: list[str]  # the categories that have an input of their own
    pools_rare: bool  # whether one more input stands for all the others
    hashes: dict[str, int] | None = None  # stand in for the keys in a shipped model
    are_codes: bool = False  # see `Spellings`

    @property
    def input_names(self) -> list[str]:
        keys = [key or "(missing)" for key in self.keys]
        if self.pools_rare:
            keys.append("(rare)")
        return [f"{self.name}={key}" for key in keys]

    def encode(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Set the ones in `out`, which is all zeros, from each row's index among the keys."""
        indices = np.where(indices == UNKNOWN, len(self.keys), indices)
        rows = np.flatnonzero(indices < out.shape[1])
        out[rows, indices[rows]] = 1

    def decode(self, inputs: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return each row's category as an index, and the names that the indices stand for."""
        indices = np.where(inputs.any(axis=1), inputs.argmax(axis=1), len(self.keys))
        names = [key or "empty" for key in self.keys]
        names.append("rare or new" if self.pools_rare else "new")
        return indices, names


Encoder = Numbers | Categories


@dataclass(frozen=True)
class Spellings:
    """An index of known texts, which also finds them in another case or as another numeral.

    Each text is filed under its exact form, its case-folded form and its value as a number. A form
    that two known texts share finds neither.

    >>> towns = Spellings.of(["Paris", "2.50"])
    >>> towns.find("PARIS"), towns.find("2.5"), towns.find("Rome")
    (0, 1, -1)
    """

    index_by_form: dict[str, int]
    keep_case: bool = False
    salt: str = ""  # if there is one, the forms are stored as salted hashes
    are_codes: bool = False  # if so, 250.10 is another text than 250.1

    @classmethod
    def of(
        cls, known: Sequence[str], keep_case: bool = False, are_codes: bool = False
    ) -> "Spellings":
        """Index the known texts."""
        empty = cls({}, keep_case, are_codes=are_codes)
        pairs = [
            (form, index)
            for index, text in enumerate(known)
            for form in (*empty._text_forms(text), *_value_forms(text))
        ]
        counts = Counter(form for form, _ in pairs)
        unambiguous = {form: index for form, index in pairs if counts[form] == 1}
        return replace(empty, index_by_form=unambiguous)

    def hashed(self, salt: str) -> "Spellings":
        """Return an index that finds the same texts, but does not hold them."""
        hashes = {salted_hash(salt, form): index for form, index in self.index_by_form.items()}
        return replace(self, index_by_form=hashes, salt=salt)

    def find(self, text: str) -> int:
        """Return the text's index among the known ones, or `UNKNOWN`."""
        index = self._first_known(self._text_forms(text))
        # Saving a table may take a number's leading zeros away, but never adds any.
        if index != UNKNOWN or self.are_codes or _LEADING_ZERO.match(text):
            return index
        return self.find_number(text)

    def find_number(self, text: str) -> int:
        """Return the index of the only known text that has this number's value, or `UNKNOWN`."""
        return self._first_known(_value_forms(text))

    def _first_known(self, forms: Iterator[str]) -> int:
        for form in forms:
            key = salted_hash(self.salt, form) if self.salt else form
            if key in self.index_by_form:
                return self.index_by_form[key]
        return UNKNOWN

    def _text_forms(self, text: str) -> Iterator[str]:
        yield f"={text}"
        if not self.keep_case:
            yield f"~{caseless(text) if self.are_codes else folded(text)}"


def _value_forms(text: str) -> Iterator[str]:
    value = numeric_value(text)
    if value is not None:
        yield f"#{value}"


def salted_hash(salt: str, text: str) -> str:
    """Return a short hash of a text, which a shipped model holds in its place."""
    return hashlib.sha256(f"{salt}{text}".encode(errors="replace")).hexdigest()[:16]
