"""Outliers and codes for "unknown", such as -999, among the values of an input or a target.

For an input, the concern is a value so far from the others that standardising would flatten them.
A target is tested more closely, since one typing error spoils every squared error.
Throughout this module, a code is such a value for "unknown".
"""

import numpy as np

from uqbench.runtime.far_values import is_far, is_missing_code

Limits = tuple[float | None, float | None]  # the lower and the upper, each None if there is none

_FEWEST_ROWS = 20
_FEWEST_DISTINCT = 5  # values that must remain once the far ones are set aside
_MOST_FAR_SHARE = 0.05  # of the rows, at one end, unless they hold a code
# Both are in units of the range of the other values. Heavy tails have gaps of up to about three.
_GAP_TO_OUTLIER = 20
_GAP_TO_CODE = 5
_LIMIT_MARGIN = 5  # between the ordinary values and the limits, in the same units
_REPEATS_OF_A_CODE = 5  # from which on a far value is a code, whatever its digits

_NEGATIVE_CODES = (-1, -9)
_NEIGHBOURS = 6  # the next values, whose steps show whether a negative one continues the scale
_REPEATS_OF_A_NEGATIVE_CODE = 3
_WIDE_GAP = 15  # in the target's own units, as between -99 and any value that is not negative

_TAIL_SIZE = 30  # distinct values that show how heavy a target's tail is
_SHORTEST_TAIL = 5
# These are ratios of an outlier's distance from the median to the largest other distance.
_LEAST_RATIO = 5
_LEAST_RATIO_WITHOUT_TAIL = 50
_SIGNIFICANCE = 1e-3  # for a single outlier; the levels for more of them add up to less
_MOST_TARGET_OUTLIERS = 5  # distinct values


def fit_limits(values: np.ndarray) -> Limits:
    """Return the limits beyond which a column's far values lie, at each end that has any.

    >>> fit_limits(np.append(np.arange(40.0), -999))
    (-195.0, None)
    """
    values = np.sort(values[~np.isnan(values)])
    if len(values) < _FEWEST_ROWS or values[0] == values[-1]:
        return None, None
    ordinary = values
    for extreme in values[[0, -1]].tolist():
        if is_missing_code(extreme) and _is_far_missing_code(extreme, values):
            ordinary = ordinary[ordinary != extreme]
    ordinary = _without_outliers(ordinary)
    margin = _LIMIT_MARGIN * np.ptp(ordinary)
    low = float(ordinary[0] - margin) if ordinary[0] > values[0] else None
    high = float(ordinary[-1] + margin) if ordinary[-1] < values[-1] else None
    return low, high


def _is_far_missing_code(code: float, ascending: np.ndarray) -> bool:
    """Say whether a value such as 999 is far from the others, however many rows hold it."""
    others = _without_outliers(ascending[abs(ascending) != abs(code)])
    if not len(others):
        return False
    distance = abs(others[[0, -1]] - code).min()
    return bool(0 < _GAP_TO_CODE * np.ptp(others) < distance)


def _without_outliers(ascending: np.ndarray) -> np.ndarray:
    """Return sorted values without the few at either end that lie beyond a wide gap."""
    if not len(ascending):
        return ascending
    tail = int(_MOST_FAR_SHARE * len(ascending))
    low, high = ascending[tail], ascending[-1 - tail]
    if low == high:
        return ascending
    least = -_last_before_gap(-ascending[::-1], -high, -low)
    greatest = _last_before_gap(ascending, low, high)
    kept = ascending[(least <= ascending) & (ascending <= greatest)]
    n_distinct = np.count_nonzero(np.diff(kept)) + 1
    return kept if n_distinct >= _FEWEST_DISTINCT else ascending


def _last_before_gap(ascending: np.ndarray, low: float, high: float) -> float:
    """Return the last value before the first wide gap above the bulk, which is [low, high]."""
    above = ascending[ascending >= high]
    is_wide = np.diff(above) > _GAP_TO_OUTLIER * (above[:-1] - low)
    return above[is_wide.argmax()] if is_wide.any() else above[-1]


def find_missing_codes(values: np.ndarray, limits: Limits) -> list[float]:
    """Return an input's far values that stand for "unknown", by their digits or their repeats."""
    far_values, counts = np.unique(values[is_far(values, *limits)], return_counts=True)
    return [
        value
        for value, count in zip(far_values.tolist(), counts, strict=True)
        if is_missing_code(value) or count >= _REPEATS_OF_A_CODE
    ]


def find_far_values(values: np.ndarray) -> list[float]:
    """Return the distinct values that lie beyond the limits that these values give."""
    return np.unique(values[is_far(values, *fit_limits(values))]).tolist()


def find_target_codes(targets: np.ndarray) -> list[float]:
    """Return the values such as -999 that lie far from the others, and -1 among positive ones."""
    codes = list(filter(is_missing_code, find_far_values(targets)))
    lowest = float(targets.min())
    looks_like_a_code = lowest in _NEGATIVE_CODES or (lowest < 0 and is_missing_code(lowest))
    if looks_like_a_code and lowest not in codes and _stands_apart(lowest, targets):
        codes.append(lowest)
    return codes


def _stands_apart(lowest: float, targets: np.ndarray) -> bool:
    """Say whether the only negative value is no plausible end of the others' scale."""
    others = targets[targets > lowest]
    neighbours = np.unique(others)[:_NEIGHBOURS]
    if len(neighbours) < _NEIGHBOURS or neighbours[0] < 0:
        return False
    gap = neighbours[0] - lowest
    step = np.median(np.diff(neighbours))
    if len(targets) - len(others) >= _REPEATS_OF_A_NEGATIVE_CODE:
        # A value that repeats is a code unless it is just one more step, as in -1, 0, 1, 2.
        return bool(gap > min(1.5 * step, _WIDE_GAP))
    # A tail's last value may lie well apart, and be -1 by chance. So a lone one needs a gap of many
    # steps, or one that is twice as wide as the lower half of the other values.
    is_wide = gap > max(_WIDE_GAP, _NEIGHBOURS * step)
    return bool(is_wide or gap > 2 * (np.median(others) - neighbours[0]))


def find_target_outliers(targets: np.ndarray) -> list[float]:
    """Return the few values that lie further out than the tail of the others can explain.

    Let d_1 > d_2 > ... be the distances from the median. In a Pareto tail the spacings
    s_i = i log(d_i / d_(i+1)) are independent exponentials with one mean (Hill, 1975), and a
    lighter tail makes the first ones smaller. So s_i is tested against the next k spacings, with
    the p-value (1 + s_i / their sum)^-k. A heavy tail has large spacings throughout, and passes.
    """
    if len(targets) < _FEWEST_ROWS:
        return []
    median = np.median(targets)
    offsets = np.abs(targets - median)
    distances = np.unique(offsets[offsets > 0].astype(np.float32))[::-1]
    n_used = np.clip(len(distances) // 3, 2 * _SHORTEST_TAIL, _MOST_TARGET_OUTLIERS + _TAIL_SIZE)
    distances = distances[:n_used]
    ratios = distances[:-1].astype(float) / distances[1:]
    spacings = np.arange(1, len(distances)) * np.log(ratios)
    for count in range(min(_MOST_TARGET_OUTLIERS, len(ratios)), 0, -1):
        ratio = ratios[count - 1]
        suspects = targets[offsets > np.sqrt(ratio) * distances[count]]
        if ratio < _LEAST_RATIO or len(suspects) > _MOST_FAR_SHARE * len(targets):
            continue
        if np.count_nonzero(suspects == 0) > 1:  # these are days without sales, or the like
            continue
        tail = spacings[count:]
        if len(tail) < _SHORTEST_TAIL:  # then the others are ratings, or mostly zeros
            are_outliers = ratio > _LEAST_RATIO_WITHOUT_TAIL and count == 1 and median != 0
        else:
            p_value = (1 + spacings[count - 1] / tail.sum()) ** -len(tail)
            are_outliers = p_value < _SIGNIFICANCE / count**2
        if are_outliers:
            return np.unique(suspects).tolist()
    return []
