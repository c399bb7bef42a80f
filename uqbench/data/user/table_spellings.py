"""Which spellings of a category, such as `aa` and `AA` or `250` and `250.0`, are one value."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uqbench.data.user.likeness import Variable
from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import TRUTHS, tidy

_LEAST_ROWS = 5
_LONGEST_SYMBOL = 2  # letters
_DOUBT = 1e-3
_NUMERAL = re.compile(r"[+-]?\d+([.,]\d+)?")


def as_categories(cells: Cells, is_declared: bool) -> Cells:
    """Return the cells as codes, unless saving the table would explain how they are spelled.

    A program that holds whole numbers may write 1 as 1.0, or 01067 as 1067. No program has
    touched a column that has both 1 and 1.0, and 250.10 is no whole number.
    """
    texts = cells.distinct_texts()
    numerals = list(filter(_NUMERAL.fullmatch, texts))
    has_twins = len({tidy(text).lstrip("0") for text in numerals}) < len(numerals)
    is_mixed = is_declared and 0 < len(numerals) < len(texts)
    is_padded = any(text.startswith("0") for text in numerals if len(tidy(text)) > 1)
    is_uneven = is_declared and is_padded and len(set(map(len, numerals))) > 1
    if _has_fractions(numerals) or has_twins or is_mixed or is_uneven:
        return replace(cells, are_codes=True)
    return cells


def as_labels(cells: Cells) -> Cells:
    """Return the cells as codes if they spell one number in ways that saving does not give."""
    numerals = list(filter(_NUMERAL.fullmatch, cells.distinct_texts()))
    respelled = [text for text in numerals if tidy(text) != text]
    has_twins = len(set(map(tidy, numerals))) < len(numerals)
    has_two_forms = len(set(map(tidy, respelled))) < len(respelled)
    if has_two_forms or (has_twins and _has_fractions(numerals)):
        return replace(cells, are_codes=True)
    return cells


def _has_fractions(numerals: list[str]) -> bool:
    return any(not tidy(text).lstrip("+-").isdecimal() for text in numerals)


def kept_apart(
    cells: Cells, rows: np.ndarray, evidence: Sequence[Variable], least_effect: float = 0
) -> set[str]:
    """The spellings whose rows, among these, differ in any of the evidence."""
    codes, texts = cells.categories(keep_case=True)
    by_key: dict[str, list[int]] = {}
    counts = np.bincount(codes[rows], minlength=len(texts))
    for code in np.flatnonzero(counts >= _LEAST_ROWS).tolist():
        by_key.setdefault(cells.folded(texts[code]), []).append(code)
    by_key.pop("", None)
    varied = {
        key: variants for key, variants in by_key.items() if len(variants) > 1 and key not in TRUTHS
    }
    # Where every word comes in several cases, the case tells who typed it.
    if len(varied) == len(by_key) > 1 and max(map(len, varied)) > _LONGEST_SYMBOL:
        return set()
    apart = set[str]()
    for variants in varied.values():
        among = rows[np.isin(codes[rows], variants)]
        found = (each.take(among).association(codes[among]) for each in evidence)
        level = _DOUBT / len(varied) / max(len(evidence), 1)
        if any(p < level and effect >= least_effect for p, effect in found):
            apart |= {texts[code] for code in variants}
    return apart
