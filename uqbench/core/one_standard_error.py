"""The one-standard-error rule (Breiman et al., 1984) for choosing between models.

Prefer the simpler or default model unless another has a mean loss that is lower by more than one
standard error. The models are scored on the same examples, so the standard error is that of the
paired differences of their losses.
"""

import numpy as np


def standard_error(values: np.ndarray, ddof: int = 0) -> float:
    """Return the standard error of the mean of `values` [N]."""
    return float(values.std(ddof=ddof) / np.sqrt(len(values)))


def beats_by_one_standard_error(
    losses: np.ndarray, baseline_losses: np.ndarray, ddof: int = 0
) -> bool:
    """Return whether the mean of `losses` [N] is under the baseline's by over a standard error.

    >>> baseline = np.array([1.0, 2.0, 3.0, 4.0])
    >>> beats_by_one_standard_error(baseline - 0.1, baseline)
    True
    >>> beats_by_one_standard_error(baseline + [-1.0, 1.0, -1.0, 0.6], baseline)
    False
    """
    gains = baseline_losses - losses
    return float(gains.mean()) > standard_error(gains, ddof)


def within_one_standard_error(losses: np.ndarray) -> np.ndarray:
    """Return, for `losses` [models, N], which models are within a standard error of the best.

    >>> within_one_standard_error(np.array([[1.0, 2.0], [2.0, 1.2], [2.0, 3.0]])).tolist()
    [True, True, False]
    """
    best = losses[losses.mean(axis=1).argmin()]
    excess = losses - best
    return excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(losses.shape[1])
