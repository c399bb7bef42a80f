"""A threshold for deferring to a person, by Learn then Test (Angelopoulos et al., 2021).

Each candidate threshold is a hypothesis, "the error among the kept cases exceeds the limit", with
an exact binomial test on cal. The candidates come from val, so they are fixed before cal is seen.
They are tested from the strictest on, and a rejected one passes its significance level to the next.
The level starts in a few parts at different candidates, so that one early error does not end the
sequence (the fallback procedure; Wiens, 2003). The chance of any false rejection is then at most
`DELTA`.
"""

import math

import numpy as np

from uqbench.metrics.conformal import with_rounding_margins
from uqbench.metrics.outputs import Outputs

DELTA = 0.05  # the chance that the guarantee fails
_CANDIDATES = 200
_MAX_STARTS = 4
_HEADROOM = 1.15  # a share of val is only roughly that share of cal
_MIN_USEFUL_SHARE = 0.1  # keeping fewer of the cases than this is of no use
_MAX_ROWS_NEEDED = 10**7


def deferral_threshold(
    val_scores: np.ndarray, cal_scores: np.ndarray, is_wrong: np.ndarray, max_error: float
) -> float:
    """Return the score up to which cases are kept, or minus infinity if none can be.

    `is_wrong` marks the errors on cal, whose examples must be independent.
    """
    if not len(cal_scores):
        return -math.inf
    kept_shares = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
    quantiles = np.quantile(val_scores, kept_shares[:-1], method="inverted_cdf")
    candidates = np.append(with_rounding_margins(quantiles), math.inf)
    p_values = _p_values(*_count_errors_and_kept(candidates, cal_scores, is_wrong), max_error)
    starts = np.searchsorted(kept_shares, _starting_shares(len(cal_scores), max_error))
    starts = starts.clip(max=_CANDIDATES - 1)
    initial_levels = np.bincount(starts, minlength=_CANDIDATES) * DELTA / len(starts)

    threshold, level = -math.inf, 0.0
    for candidate, p_value, initial_level in zip(candidates, p_values, initial_levels, strict=True):
        level += initial_level
        if level > 0 and p_value <= level:
            threshold = float(candidate)
        else:
            level = 0.0
    return threshold


def independent_rows(split: Outputs) -> np.ndarray:
    """Return the indices of all rows, or of a random one of each group if there are groups."""
    if split.groups is None:
        return np.arange(len(split))
    shuffled = np.random.default_rng(0).permutation(np.argsort(split.ids))
    _, first_of_group = np.unique(split.groups[shuffled], return_index=True)
    return shuffled[first_of_group]


def min_kept_rows(max_error: float, level: float = DELTA) -> int:
    """Return how many kept rows the test needs at this level, even if none of them is an error."""
    return math.ceil(math.log(level) / math.log1p(-max_error))


def rows_needed(
    scores: np.ndarray, is_wrong: np.ndarray, max_error: float, more_than: int
) -> int | None:
    """Estimate how many rows like these would let a useful share be kept, if any number would."""
    candidates = np.quantile(scores, np.linspace(_MIN_USEFUL_SHARE, 1, 19))
    errors, kept = _count_errors_and_kept(candidates, scores, is_wrong)
    errors = errors + 0.5  # no error among a few rows does not mean none among many
    rows = 1.1 * max(more_than, min_kept_rows(max_error))
    while rows < _MAX_ROWS_NEEDED:
        factor = rows / len(scores)
        p_values = _p_values((factor * errors).astype(int), (factor * kept).astype(int), max_error)
        if p_values.min() <= DELTA / _MAX_STARTS:
            return int(float(f"{rows:.2g}"))  # to two significant digits
        rows *= 1.1
    return None


def _count_errors_and_kept(
    thresholds: np.ndarray, scores: np.ndarray, is_wrong: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    errors = np.searchsorted(np.sort(scores[is_wrong]), thresholds, "right")
    kept = np.searchsorted(np.sort(scores), thresholds, "right")
    return errors, kept


def _p_values(errors: np.ndarray, kept: np.ndarray, max_error: float) -> np.ndarray:
    """Return the chance of so few errors among the kept cases, if their rate were `max_error`."""
    from scipy.special import bdtr  # slow to import

    return np.where(errors < kept, bdtr(errors.clip(max=kept), kept, max_error), 1.0)


def _starting_shares(rows: int, max_error: float) -> np.ndarray:
    """Return the shares of kept rows at which a sequence of tests starts, about threefold apart.

    Few rows get one start, since a test at only a part of the level needs more of them.
    """
    count = math.ceil(math.log(rows / min_kept_rows(max_error), 3))
    count = min(max(count, 1), _MAX_STARTS)
    first = min(_HEADROOM * min_kept_rows(max_error, DELTA / count) / rows, 1)
    return np.geomspace(first, 1, count, endpoint=False)
