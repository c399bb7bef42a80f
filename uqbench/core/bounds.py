"""The limits that a target keeps to, as a share, a percentage or a rating does."""

from statistics import NormalDist

import numpy as np

_ENDS_OF_SCALES = (1.0, 5.0, 7.0, 10.0, 100.0)
# A limit is accepted if an unbounded target would have had this many values beyond it. The chance
# of seeing none is then exp(-5), or 0.7%.
_EXPECTED_BEYOND = 5
_N_NEAREST = 10  # values that show how closely a target approaches a limit


def infer_bounds(values: np.ndarray, times: np.ndarray | None) -> tuple[float | None, float | None]:
    """Return the floor and the ceiling of a target, each None where its values show none.

    The floor is 0 if no value is negative, or 1 for a rating that starts there. The largest value
    alone is no evidence of a ceiling. That must be the end of a common scale, and the values must
    stop at it where they would otherwise have gone on.
    """
    if values.min() < 0:
        return None, None
    ceiling = next((end for end in _ENDS_OF_SCALES if values.max() <= end), None)
    if ceiling is None or not _stops_at(ceiling, values):
        return 0.0, None
    # A trend may have only just arrived there, so in time the earlier half must show the limit too.
    if times is not None and not _stops_at(ceiling, values[times <= np.median(times)]):
        return 0.0, None
    starts_at_one = values.min() == 1 and _piles_up_at(-1, -values)
    floor = 1.0 if starts_at_one else 0.0
    return floor, ceiling


def _stops_at(ceiling: float, values: np.ndarray) -> bool:
    if len(values) <= _N_NEAREST or values.min() == values.max():
        return False
    return _piles_up_at(ceiling, values) or _crowds_against(ceiling, values)


def _piles_up_at(ceiling: float, values: np.ndarray) -> bool:
    """Say whether so many values equal the ceiling that a geometric tail would exceed it."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2 or levels[-1] != ceiling or counts[-1] < _N_NEAREST:
        return False
    expected_at_next_step = counts[-1] ** 2 / counts[-2]
    return bool(expected_at_next_step >= _EXPECTED_BEYOND)


def _crowds_against(ceiling: float, values: np.ndarray) -> bool:
    """Say whether the values come close to the ceiling, and a Gaussian like them would cross it."""
    nearest = np.sort(values)[-_N_NEAREST:]
    if ceiling - nearest[-1] > nearest[-1] - nearest[0]:
        return False
    half_step = np.diff(np.unique(values)).min() / 2  # which rounding hides beyond the ceiling
    share_beyond = 1 - NormalDist(values.mean(), values.std()).cdf(ceiling + half_step)
    return len(values) * share_beyond >= _EXPECTED_BEYOND
