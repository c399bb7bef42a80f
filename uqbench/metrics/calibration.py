"""Proper scoring rules, and the expected calibration error (ECE; Naeini et al., 2015)."""

from typing import NamedTuple

import numpy as np


class Reliability(NamedTuple):
    """The bins of a reliability diagram that are not empty."""

    confidence: np.ndarray  # what the model stated in each bin
    accuracy: np.ndarray  # what was observed there
    share: np.ndarray  # each bin's share of the examples


def nll_terms(log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each example's negative log-likelihood."""
    return -log_probs[np.arange(len(labels)), labels]


def brier_terms(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each example's squared distance from its one-hot label."""
    errors = probs.copy()
    errors[np.arange(len(labels)), labels] -= 1
    return np.einsum("nc,nc->n", errors, errors)


def equal_width_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Return each example's bin among (0, 1/bins], ..., (1 - 1/bins, 1]."""
    return np.searchsorted(np.arange(1, bins) / bins, confidence)


def equal_count_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Return each example's bin among bins with about equally many examples.

    The edges lie on values, so ties share a bin and the order of the rows cannot matter.
    """
    edges = np.quantile(confidence, np.arange(1, bins) / bins, method="inverted_cdf")
    return np.searchsorted(edges, confidence)


def reliability(confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability:
    """Return a classifier's reliability diagram. `losses` is the mask of its errors."""
    bin_indices = equal_width_bins(confidence, bins)
    counts = np.bincount(bin_indices)
    is_used = counts > 0
    return Reliability(
        confidence=np.bincount(bin_indices, confidence)[is_used] / counts[is_used],
        accuracy=np.bincount(bin_indices, ~losses)[is_used] / counts[is_used],
        share=counts[is_used] / len(bin_indices),
    )


def ece(confidence: np.ndarray, correct: np.ndarray, bins: int) -> float:
    """Return the expected calibration error over bins of equal width."""
    return float(ece_terms(confidence, correct, equal_width_bins(confidence, bins)).mean())


def adaptive_ece(confidence: np.ndarray, correct: np.ndarray, bins: int) -> float:
    """Return the expected calibration error over bins of equal count."""
    return float(ece_terms(confidence, correct, equal_count_bins(confidence, bins)).mean())


def ece_terms(confidence: np.ndarray, correct: np.ndarray, bin_indices: np.ndarray) -> np.ndarray:
    """Return each example's gap, correct - confidence, signed as its bin's. Their mean is the ECE.

    Where a bin's gap is near zero their spread overstates its variance, so intervals err wide.
    """
    gaps = correct - confidence
    return np.sign(np.bincount(bin_indices, gaps))[bin_indices] * gaps
