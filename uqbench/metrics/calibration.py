"""Proper scoring rules, the expected calibration error (ECE; Naeini et al., 2015) and its kin."""

import math
from typing import NamedTuple

import numpy as np

_GRID_CELLS = 2048  # on which the smooth ECE is computed
_MIN_BANDWIDTH = 1e-3  # about two cells
_BISECTION_STEPS = 12


class Reliability(NamedTuple):
    """The bins of a reliability diagram that are not empty."""

    confidence: np.ndarray  # what the model stated in each bin
    accuracy: np.ndarray  # what was observed there
    share: np.ndarray  # each bin's share of the examples

    def merged(self, min_share: float) -> "Reliability":
        """Join each bin that has under this share of the examples with its neighbours."""
        joined = np.zeros(len(self.share), int)
        index, share = 0, 0.0
        for position, own_share in enumerate(self.share):
            if share >= min_share and self.share[position:].sum() >= min_share:
                index, share = index + 1, 0.0
            joined[position] = index
            share += own_share
        shares = np.bincount(joined, self.share)
        stated = np.bincount(joined, self.share * self.confidence) / shares
        return Reliability(stated, np.bincount(joined, self.share * self.accuracy) / shares, shares)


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


def classwise_ece_terms(probs: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    """Return the terms of the mean, over the classes, of the ECE of each class's probability.

    Unlike the ECE, it also judges the classes that are not the likeliest (Kull et al., 2019).
    """
    classes = np.arange(probs.shape[1])
    bin_indices = equal_width_bins(probs, bins) + bins * classes  # [N, C]; each class has its own
    terms = ece_terms(probs.ravel(), (labels[:, None] == classes).ravel(), bin_indices.ravel())
    return terms.reshape(probs.shape).mean(axis=1)


def smooth_ece_terms(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Return the terms of the smooth ECE (Błasiok and Nakkiran, 2024), which has no bins.

    The gaps, correct - confidence, are smoothed by a Gaussian kernel that is reflected at 0 and 1.
    The error is the area under the absolute result, at the bandwidth that equals that area.

    relplot 1.0.3 and torch-uncertainty 0.13 give the same figure, or up to a third more if many
    confidences exceed 0.999.
    """
    gaps = correct - confidence.astype(float)
    cells = np.minimum((confidence * _GRID_CELLS).astype(int), _GRID_CELLS - 1)
    spectrum = _mirrored_spectrum(np.bincount(cells, gaps, _GRID_CELLS) / len(gaps))
    narrow, wide = _MIN_BANDWIDTH, 1.0
    for _ in range(_BISECTION_STEPS):  # the area falls as the bandwidth grows
        bandwidth = math.sqrt(narrow * wide)
        smoothed = _smoothed(spectrum, bandwidth)
        if abs(smoothed).sum() > bandwidth:
            narrow = bandwidth
        else:
            wide = bandwidth
    # The kernel is symmetric, so smoothing the signs gives each gap's weight in the area.
    return gaps * _smoothed(_mirrored_spectrum(np.sign(smoothed)), bandwidth)[cells]


def _mirrored_spectrum(values: np.ndarray) -> np.ndarray:
    """Return the Fourier transform of values on [0, 1] that go on as their mirror image."""
    return np.fft.rfft(np.concatenate([values, values[::-1]]))


def _smoothed(spectrum: np.ndarray, bandwidth: float) -> np.ndarray:
    # Beyond this frequency, the kernel's transform is under 1e-19.
    frequencies = np.pi * np.arange(min(math.ceil(3 / bandwidth), len(spectrum)))
    damped = spectrum[: len(frequencies)] * np.exp(-((frequencies * bandwidth) ** 2) / 2)
    return np.fft.irfft(damped, 2 * _GRID_CELLS)[:_GRID_CELLS]
