"""The limits that a target keeps to, as a share, a percentage or a rating does."""

from statistics import NormalDist

import numpy as np

_ENDS_OF_SCALES = (1.0, 5.0, 7.0, 10.0, 100.0)
_MISSING = 5  # values that an unbounded target would have had beyond a limit; none has odds of 0.7%
_NEAREST = 10  # values that show how closely a target approaches a limit


def bounds_of(values: np.ndarray, times: np.ndarray | None) -> tuple[float | None, float | None]:
    """Return the floor and the ceiling of a target, each None where its values show none.

    The floor is 0 if no value is negative, or 1 for a rating that starts there. The largest value
    alone is no evidence of a ceiling. That must be the end of a usual scale, and the values must
    stop at it where they would otherwise have gone on.
    """
    if values.min() < 0:
        return None, None
    ceiling = next((end for end in _ENDS_OF_SCALES if values.max() <= end), None)
    # A trend may have only just arrived there, so in time the earlier half must show the limit too.
    samples = [values] if times is None else [values, values[times <= np.median(times)]]
    if ceiling is None or not all(_stops_at(ceiling, sample) for sample in samples):
        return 0.0, None
    starts_at_one = values.min() == 1 and _piles_up_at(-1, -values)
    return float(starts_at_one), ceiling


def _stops_at(limit: float, values: np.ndarray) -> bool:
    if len(values) <= _NEAREST or values.min() == values.max():
        return False
    return _piles_up_at(limit, values) or _crowds_against(limit, values)


def _piles_up_at(limit: float, values: np.ndarray) -> bool:
    """Whether so many values equal the limit that a geometric tail would reach the next step."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2 or levels[-1] != limit or counts[-1] < _NEAREST:
        return False
    return bool(counts[-1] ** 2 / counts[-2] >= _MISSING)


def _crowds_against(limit: float, values: np.ndarray) -> bool:
    """Whether the values come close to the limit, and a Gaussian like them would cross it."""
    nearest = np.sort(values)[-_NEAREST:]
    if limit - nearest[-1] > nearest[-1] - nearest[0]:
        return False
    half_step = np.diff(np.unique(values)).min() / 2  # which rounding hides beyond the limit
    beyond = 1 - NormalDist(values.mean(), values.std()).cdf(limit + half_step)
    return len(values) * beyond >= _MISSING
