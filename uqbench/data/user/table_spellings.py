"""Spellings that differ only in their case are one value, unless the rows show otherwise."""

from collections.abc import Sequence

import numpy as np

from uqbench.data.user.likeness import Variable
from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import TRUTHS, folded

_LEAST_ROWS = 5
_LONGEST_SYMBOL = 2  # letters
_DOUBT = 1e-3


def kept_apart(
    cells: Cells, rows: np.ndarray, evidence: Sequence[Variable], least_effect: float = 0
) -> set[str]:
    """The spellings whose rows, among these, differ in any of the evidence."""
    codes, texts = cells.categories(keep_case=True)
    by_key: dict[str, list[int]] = {}
    counts = np.bincount(codes[rows], minlength=len(texts))
    for code in np.flatnonzero(counts >= _LEAST_ROWS).tolist():
        by_key.setdefault(folded(texts[code]), []).append(code)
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
