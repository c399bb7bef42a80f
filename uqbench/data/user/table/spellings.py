"""Which spellings of a category, such as `aa` and `AA` or `250` and `250.0`, are one value."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uqbench.data.user.column_values import ColumnValues
from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import BOOLEAN_WORDS, tidy

_FEWEST_ROWS = 5  # of a spelling, for it to be tested
_LONGEST_SYMBOL = 2  # letters, as in the genotype Aa
_SIGNIFICANCE = 1e-3  # of all tests on one column together
_NUMERAL = re.compile(r"[+-]?\d+([.,]\d+)?")


def as_categories(cells: Cells, is_declared: bool) -> Cells:
    """Return an input's cells, marked as codes if the spelling of their numerals seems to matter.

    A program that holds whole numbers may write 1 as 1.0, or 01067 as 1067, and those stay one
    value. No program has touched a column that has both 1 and 1.0, and 250.10 is no whole number.
    """
    texts = cells.distinct_texts()
    numerals = list(filter(_NUMERAL.fullmatch, texts))
    spells_a_value_twice = len({tidy(text).lstrip("0") for text in numerals}) < len(numerals)
    are_codes = spells_a_value_twice or _has_fractions(numerals)
    if is_declared:
        has_words_too = 0 < len(numerals) < len(texts)
        has_leading_zeros = any(text.startswith("0") for text in numerals if len(tidy(text)) > 1)
        differ_in_length = len(set(map(len, numerals))) > 1
        are_codes = are_codes or has_words_too or (has_leading_zeros and differ_in_length)
    return replace(cells, are_codes=True) if are_codes else cells


def as_labels(cells: Cells) -> Cells:
    """Return labels, marked as codes if they spell one number in ways that saving does not give."""
    numerals = list(filter(_NUMERAL.fullmatch, cells.distinct_texts()))
    untidy = [text for text in numerals if tidy(text) != text]  # such as 2.0 and 2.00
    are_codes = _repeats_a_value(untidy) or (
        _repeats_a_value(numerals) and _has_fractions(numerals)
    )
    return replace(cells, are_codes=True) if are_codes else cells


def _repeats_a_value(numerals: list[str]) -> bool:
    return len(set(map(tidy, numerals))) < len(numerals)


def _has_fractions(numerals: list[str]) -> bool:
    return any(not tidy(text).lstrip("+-").isdecimal() for text in numerals)


def find_case_sensitive(
    cells: Cells, rows: np.ndarray, evidence: Sequence[ColumnValues], least_effect: float = 0
) -> set[str]:
    """Return the spellings that differ only in case, but whose rows differ in other variables.

    Each variable of the `evidence` gets a chi-squared test on these `rows`, with Bonferroni's
    correction. Its association with the spellings must also reach `least_effect`, in Cramér's V.
    """
    codes, texts = cells.categories(keep_case=True)
    counts = np.bincount(codes[rows], minlength=len(texts))
    variants_by_word: dict[str, list[int]] = defaultdict(list)
    for code in np.flatnonzero(counts >= _FEWEST_ROWS).tolist():
        variants_by_word[cells.folded(texts[code])].append(code)
    variants_by_word.pop("", None)
    varied = {
        word: variants
        for word, variants in variants_by_word.items()
        if len(variants) > 1 and word not in BOOLEAN_WORDS
    }
    # Where every word comes in several cases, the case tells who typed it.
    if len(varied) == len(variants_by_word) > 1 and max(map(len, varied)) > _LONGEST_SYMBOL:
        return set()

    case_sensitive: set[str] = set()
    for variants in varied.values():
        level = _SIGNIFICANCE / len(varied) / max(len(evidence), 1)
        tested = rows[np.isin(codes[rows], variants)]
        tests = (variable.take(tested).association(codes[tested]) for variable in evidence)
        if any(p_value < level and effect >= least_effect for p_value, effect in tests):
            case_sensitive |= {texts[code] for code in variants}
    return case_sensitive
