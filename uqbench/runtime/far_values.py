"""The test of whether a value is far from a column's others, and of whether it means "unknown".

Its callers differ in the range that they compare with, and in the margin that they allow:

- training sets aside the values beyond limits that it has fitted (data/user/table/outliers.py);
- a model warns of a value that is further outside the training range than that is wide;
- the reason for a flag names a value that is outside that range by a twentieth of it.
"""

import re

import numpy as np

_NINES = re.compile(r"-?9{2,}(\.9+|\.0)?")


def is_far(
    values: np.ndarray,
    low: float | None,
    high: float | None,
    margin: float = 0.0,
    scale: float | None = None,
) -> np.ndarray:
    """Mark the values that lie outside a range by more than `margin` times `scale`.

    The scale is the range's width, unless one is given. None is an open end, and NaN is never far.

    >>> is_far(np.array([-11, 5, 15, 21, np.nan]), 0, 10, margin=1)
    array([ True, False, False,  True, False])
    """
    low = -np.inf if low is None else low
    high = np.inf if high is None else high
    if margin:
        allowance = margin * (high - low if scale is None else scale)
        low, high = low - allowance, high + allowance
    return (values < low) | (values > high)


def is_missing_code(value: float) -> bool:
    """Say whether a value is what people write for "unknown", such as 99 or -999."""
    return bool(_NINES.fullmatch(repr(float(value))))
