"""Values of a target that are slips or codes for "unknown", and no part of its distribution."""

import numpy as np

from uqbench.data.readers.tabular.outliers import limits_of
from uqbench.runtime.far_values import is_far as is_beyond
from uqbench.runtime.far_values import is_missing_code

_NEGATIVE_CODES = (-1, -9)
_NEXT_VALUES = 6  # whose steps show whether a code continues the scale
_LEAST_REPEATS = 3
_WIDE_GAP = 15
_LEAST_ROWS = 20
_TAIL = 30  # distinct values that show how heavy the tail is
_LEAST_TAIL = 5
_LEAST_RATIO, _RATIO_WITHOUT_TAIL = 5, 50  # of a slip's distance from the median to all others'
_LEVEL = 1e-3  # for a single slip; the levels for more of them add up to less
_MOST_SLIPS, _MOST_SHARE = 5, 0.05  # distinct values, and their share of the rows


def codes_in(targets: np.ndarray) -> list[float]:
    """Return the values such as -999 that lie far from the others, and -1 among positive ones."""
    far = np.unique(targets[is_beyond(targets, *limits_of(targets))])
    codes = [value for value in far.tolist() if is_missing_code(value)]
    lowest = float(targets.min())
    is_code = lowest in _NEGATIVE_CODES or (lowest < 0 and is_missing_code(lowest))
    if is_code and lowest not in codes and _stands_apart(lowest, targets):
        codes.append(lowest)
    return codes


def _stands_apart(lowest: float, targets: np.ndarray) -> bool:
    """Say whether the only negative value is no plausible end of the others' scale."""
    others = targets[targets > lowest]
    next_values = np.unique(others)[:_NEXT_VALUES]
    if len(next_values) < _NEXT_VALUES or next_values[0] < 0:
        return False
    gap, step = next_values[0] - lowest, np.median(np.diff(next_values))
    if len(targets) - len(others) >= _LEAST_REPEATS:
        return bool(gap > min(1.5 * step, _WIDE_GAP))
    # A tail's last value may lie well apart, and be -1 by chance.
    is_wide = gap > max(_WIDE_GAP, _NEXT_VALUES * step)
    return bool(is_wide or gap > 2 * (np.median(others) - next_values[0]))


def slips_in(targets: np.ndarray) -> list[float]:
    """Return the few values that lie further out than the tail of the others can explain.

    Let d_1 > d_2 > ... be the distances from the median. In a Pareto tail the spacings
    i log(d_i / d_(i+1)) are independent exponentials with one mean (Hill, 1975), and a lighter
    tail makes the first ones smaller. So a spacing is tested against the mean of the next k, with
    the p-value (1 + ratio / k)^-k. A heavy tail has a large mean, and so passes.
    """
    if len(targets) < _LEAST_ROWS:
        return []
    median = np.median(targets)
    offsets = np.abs(targets - median)
    distances = np.unique(offsets[offsets > 0].astype(np.float32))[::-1]
    distances = distances[: np.clip(len(distances) // 3, 2 * _LEAST_TAIL, _MOST_SLIPS + _TAIL)]
    ratios = distances[:-1].astype(float) / distances[1:]
    spacings = np.arange(1, len(distances)) * np.log(ratios)
    for count in range(min(_MOST_SLIPS, len(ratios)), 0, -1):
        ratio, further = ratios[count - 1], spacings[count:]
        far = targets[offsets > np.sqrt(ratio) * distances[count]]
        # Many zeros far below the other values are days without sales, or the like.
        if ratio < _LEAST_RATIO or len(far) > _MOST_SHARE * len(targets) or sum(far == 0) > 1:
            continue
        if len(further) < _LEAST_TAIL:  # then the others are ratings, or mostly zeros
            is_slip = ratio > _RATIO_WITHOUT_TAIL and count == 1 and median != 0
        else:
            is_slip = (1 + spacings[count - 1] / further.sum()) ** -len(further) < _LEVEL / count**2
        if is_slip:
            return np.unique(far).tolist()
    return []
