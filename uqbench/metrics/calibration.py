"""Proper scoring rules and calibration error."""

from typing import NamedTuple

import numpy as np


class Reliability(NamedTuple):
    """The non-empty bins of a reliability diagram."""

    confidence: np.ndarray
    accuracy: np.ndarray
    share: np.ndarray


def nll_terms(log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -log_probs[np.arange(len(labels)), labels]


def brier_terms(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    errors = probs.copy()
    errors[np.arange(len(labels)), labels] -= 1
    return np.einsum("nc,nc->n", errors, errors)


def equal_width_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Each example's bin among (0, 1/bins], ..., (1 - 1/bins, 1]."""
    return np.searchsorted(np.arange(1, bins) / bins, confidence)


def equal_count_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Edges lie on values, so ties share a bin and the order of rows cannot matter."""
    edges = np.quantile(confidence, np.arange(1, bins) / bins, method="inverted_cdf")
    return np.searchsorted(edges, confidence)


def reliability(confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability:
    bin_of = equal_width_bins(confidence, bins)
    counts = np.bincount(bin_of)
    used = counts > 0
    return Reliability(
        np.bincount(bin_of, confidence)[used] / counts[used],
        np.bincount(bin_of, ~losses)[used] / counts[used],
        counts[used] / len(bin_of),
    )


def ece(confidence: np.ndarray, correct: np.ndarray, bins: int) -> float:
    return float(ece_terms(confidence, correct, equal_width_bins(confidence, bins)).mean())


def ece_terms(confidence: np.ndarray, correct: np.ndarray, bin_of: np.ndarray) -> np.ndarray:
    """Each example's gap, signed as its bin's. Their mean is the calibration error.

    Where a bin's gap is near zero their spread overstates its variance, so intervals err wide.
    """
    gaps = correct - confidence
    return np.sign(np.bincount(bin_of, gaps))[bin_of] * gaps


def adaptive_ece(confidence: np.ndarray, correct: np.ndarray, bins: int) -> float:
    return float(ece_terms(confidence, correct, equal_count_bins(confidence, bins)).mean())
