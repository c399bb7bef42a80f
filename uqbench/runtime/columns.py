"""How one column of numbers or categories becomes inputs, as plain data."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqbench.runtime.spelling import Mark, caseless, folded, value_of

UNKNOWN = -1
_LEADING_ZERO = re.compile(r"0\d")
_NINES = re.compile(r"-?9{2,}(\.9+|\.0)?")


def is_missing_code(value: float) -> bool:
    """Whether it is what people write for "unknown", such as -999."""
    return bool(_NINES.fullmatch(repr(float(value))))


def is_beyond(values: np.ndarray, low: float | None, high: float | None) -> np.ndarray:
    return (values < (-np.inf if low is None else low)) | (
        values > (np.inf if high is None else high)
    )


@dataclass(frozen=True)
class Spellings:
    """Finds a text among known ones: as it is, or in a spelling that only one of them has."""

    places: dict[str, int]
    keep_case: bool = False
    salt: str = ""  # if there is one, `places` has hashes in place of the texts
    are_codes: bool = False  # if so, 250.10 is another text than 250.1

    @classmethod
    def of(
        cls, known: Sequence[str], keep_case: bool = False, are_codes: bool = False
    ) -> "Spellings":
        rules = cls({}, keep_case, are_codes=are_codes)
        pairs = [
            (form, place)
            for place, text in enumerate(known)
            for form in (*rules._text_forms(text), *_value_forms(text))
        ]
        counts = Counter(form for form, _ in pairs)
        return replace(rules, places={form: place for form, place in pairs if counts[form] == 1})

    def hashed(self, salt: str) -> "Spellings":
        hashes = {salted(salt, spelling): place for spelling, place in self.places.items()}
        return replace(self, places=hashes, salt=salt)

    def find(self, text: str) -> int:
        """Return the text's place among the known ones, or `UNKNOWN`."""
        place = self._first_known(self._text_forms(text))
        # Saving a table may take a number's leading zeros away, but never adds any.
        if place != UNKNOWN or self.are_codes or _LEADING_ZERO.match(text):
            return place
        return self.find_number(text)

    def find_number(self, text: str) -> int:
        """Return the place of the only known text that has this number's value."""
        return self._first_known(_value_forms(text))

    def _first_known(self, forms: Iterator[str]) -> int:
        for form in forms:
            key = salted(self.salt, form) if self.salt else form
            if key in self.places:
                return self.places[key]
        return UNKNOWN

    def _text_forms(self, text: str) -> Iterator[str]:
        yield f"={text}"
        if not self.keep_case:
            yield f"~{caseless(text) if self.are_codes else folded(text)}"


def _value_forms(text: str) -> Iterator[str]:
    if (value := value_of(text)) is not None:
        yield f"#{value}"


def salted(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt}{text}".encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Numbers:
    """A standardised value, and a second input that marks gaps if training had any."""

    name: str
    fill: float
    mean: float
    deviation: float
    marks_gaps: bool
    unit: str = ""
    # Training had far values beyond these, and read them as gaps.
    low: float | None = None
    high: float | None = None
    # Those of them that stand for "unknown". In format 1, every far value counted as one.
    codes: list[float] | None = None
    currency: str = ""
    has_percent: bool = False  # whether training wrote its values as 45%
    has_truths: bool = False  # whether training wrote its values as words, such as yes and no
    decimal: Mark | None = None  # its own, in a table whose columns differ in that

    @property
    def takes_truths(self) -> bool:
        """Whether true and false mean 1 and 0 here. Only those two values have this variance."""
        return self.has_truths or math.isclose(self.deviation**2, self.mean * (1 - self.mean))

    @property
    def input_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.marks_gaps]

    def is_far(self, values: np.ndarray) -> np.ndarray:
        return is_beyond(values, self.low, self.high)

    def is_stray(self, values: np.ndarray) -> np.ndarray:
        """Far, and no code for a gap."""
        is_far, codes = self.is_far(values), self.codes
        if codes is None:
            codes = list(filter(is_missing_code, set(values[is_far].tolist())))
        return is_far & ~np.isin(values, codes) if is_far.any() else is_far

    def encode(self, values: np.ndarray, into: np.ndarray, keeps_strays: bool) -> None:
        gaps = np.isnan(values) | self.is_far(values)
        if keeps_strays and self.codes is not None:
            gaps &= ~self.is_stray(values)
        into[:, 0] = (np.where(gaps, self.fill, values) - self.mean) / self.deviation
        into[:, 1:] = gaps[:, None]


@dataclass(frozen=True)
class Categories:
    """One-hot. An empty cell is a category; an unknown one joins the rare ones, or is all zeros."""

    name: str
    keys: list[str]
    pools_rare: bool
    hashes: dict[str, int] | None = None  # stand in for the keys in a shipped model
    are_codes: bool = False  # see `Spellings`

    @property
    def input_names(self) -> list[str]:
        keys = [key or "(missing)" for key in self.keys] + ["(rare)"] * self.pools_rare
        return [f"{self.name}={key}" for key in keys]

    def encode(self, places: np.ndarray, into: np.ndarray, _: bool) -> None:
        places = np.where(places == UNKNOWN, len(self.keys), places)
        rows = np.flatnonzero(places < into.shape[1])
        into[rows, places[rows]] = 1
