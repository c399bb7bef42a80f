"""Values so far from a column's others that scaling by them would flatten the column."""

import numpy as np

from uqbench.runtime.far_values import is_far as is_beyond
from uqbench.runtime.far_values import is_missing_code

Limits = tuple[float | None, float | None]
_LEAST_VALUES = 20
_LEAST_DISTINCT = 5
_TAIL = 0.05  # the largest share of rows at one end that can be far, unless they hold a code
# Both in units of the range of the other values. Heavy tails have gaps of up to about three.
_FAR_GAP, _CODE_GAP = 20, 5
_LEAST_REPEATS = 5  # of a far value, before it is a code and no slip


def limits_of(values: np.ndarray) -> Limits:
    """Beyond which the far values lie, at each end that has any."""
    values = np.sort(values[~np.isnan(values)])
    if len(values) < _LEAST_VALUES or values[0] == values[-1]:
        return None, None
    usual = values
    for code in filter(is_missing_code, values[[0, -1]].tolist()):
        if len(rest := _near(values[abs(values) != abs(code)])):
            is_far = 0 < _CODE_GAP * np.ptp(rest) < abs(rest[[0, -1]] - code).min()
            usual = usual[usual != code] if is_far else usual
    usual = _near(usual)
    margin = _CODE_GAP * np.ptp(usual)
    return (
        float(usual[0] - margin) if usual[0] > values[0] else None,
        float(usual[-1] + margin) if usual[-1] < values[-1] else None,
    )


def codes_among(values: np.ndarray, limits: Limits) -> list[float]:
    """The far values that stand for "unknown"."""
    far, counts = np.unique(values[is_beyond(values, *limits)], return_counts=True)
    pairs = zip(far.tolist(), counts, strict=True)
    return [value for value, count in pairs if is_missing_code(value) or count >= _LEAST_REPEATS]


def _near(rising: np.ndarray) -> np.ndarray:
    """Without the few values that lie beyond a wide gap."""
    tail = int(_TAIL * len(rising))
    if not len(rising) or (low := rising[tail]) == (high := rising[-1 - tail]):
        return rising
    least, most = -_reach(-rising[::-1], -high, -low), _reach(rising, low, high)
    near = rising[(least <= rising) & (rising <= most)]
    return near if np.count_nonzero(np.diff(near)) + 1 >= _LEAST_DISTINCT else rising


def _reach(rising: np.ndarray, low: float, high: float) -> float:
    """The last value before the first wide gap above the bulk, which goes from `low` to `high`."""
    above = rising[rising >= high]
    is_wide = np.diff(above) > _FAR_GAP * (above[:-1] - low)
    return above[is_wide.argmax()] if is_wide.any() else above[-1]
