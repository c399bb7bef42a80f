"""A threshold for deferring to a person, by Learn then Test (Angelopoulos et al., 2021).

Each candidate threshold is a hypothesis, "the error among the kept cases exceeds the limit", with
an exact binomial test on cal. The candidates come from val, so they are fixed before cal is seen.
They are tested from the strictest on, and a rejected one passes its level to the next. The level
starts in a few parts at different places, so that one early error does not end the sequence
(Wiens, 2003). The chance of any false rejection is then at most `DELTA`.
"""

import math

import numpy as np

from uqbench.metrics.conformal import past_ties
from uqbench.metrics.outputs import Outputs

DELTA = 0.05  # the chance that the guarantee fails
_CANDIDATES = 200
_MOST_STARTS = 4
_HEADROOM = 1.15  # a share of val is only roughly that share of cal
_LEAST_USEFUL_SHARE = 0.1
_MOST_ROWS = 10**7


def deferral_threshold(
    val_scores: np.ndarray, scores: np.ndarray, wrong: np.ndarray, max_error: float
) -> float:
    """Cases with a score up to this are kept. Minus infinity if none can be guaranteed."""
    if not len(scores):
        return -math.inf
    shares = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
    quantiles = np.quantile(val_scores, shares[:-1], method="inverted_cdf")
    candidates = np.append(past_ties(quantiles), math.inf)
    kept, errors = _kept_and_errors(candidates, scores, wrong)
    starts = np.searchsorted(shares, _starts(len(scores), max_error)).clip(max=_CANDIDATES - 1)
    fresh = np.bincount(starts, minlength=_CANDIDATES) * DELTA / len(starts)
    threshold, level = -math.inf, 0.0
    for candidate, p, more in zip(candidates, _p(errors, kept, max_error), fresh, strict=True):
        level += more
        if level and p <= level:
            threshold = float(candidate)
        else:
            level = 0.0
    return threshold


def one_of_each_group(split: Outputs) -> np.ndarray:
    """The rows that are independent, as the test needs: all, or a random one of each group."""
    if split.groups is None:
        return np.arange(len(split))
    shuffled = np.random.default_rng(0).permutation(np.argsort(split.ids))
    return shuffled[np.unique(split.groups[shuffled], return_index=True)[1]]


def least_rows(max_error: float, level: float = DELTA) -> int:
    """That must be kept, even if none of them is an error."""
    return math.ceil(math.log(level) / math.log1p(-max_error))


def rows_needed(scores: np.ndarray, wrong: np.ndarray, max_error: float, beyond: int) -> int | None:
    """About how many rows like these would guarantee a useful share, if any number would."""
    shares = np.linspace(_LEAST_USEFUL_SHARE, 1, 19)
    kept, errors = _kept_and_errors(np.quantile(scores, shares), scores, wrong)
    errors = errors + 0.5  # no error among a few rows does not mean none among many
    rows = float(max(beyond, least_rows(max_error)))
    while (rows := 1.1 * rows) < _MOST_ROWS:
        times = rows / len(scores)
        p = _p((times * errors).astype(int), (times * kept).astype(int), max_error)
        if p.min() <= DELTA / _MOST_STARTS:
            return int(float(f"{rows:.2g}"))
    return None


def _kept_and_errors(
    thresholds: np.ndarray, scores: np.ndarray, wrong: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    kept, errors = (
        np.searchsorted(np.sort(s), thresholds, "right") for s in (scores, scores[wrong])
    )
    return kept, errors


def _p(errors: np.ndarray, kept: np.ndarray, max_error: float) -> np.ndarray:
    from scipy.special import bdtr  # slow to import

    return np.where(errors < kept, bdtr(errors.clip(max=kept), kept, max_error), 1.0)


def _starts(rows: int, max_error: float) -> np.ndarray:
    """As shares of the rows. Few rows get one start, since a part of the level needs more."""
    count = math.ceil(math.log(rows / least_rows(max_error), 3))
    count = min(max(count, 1), _MOST_STARTS)
    first = min(_HEADROOM * least_rows(max_error, DELTA / count) / rows, 1)
    return np.geomspace(first, 1, count, endpoint=False)
