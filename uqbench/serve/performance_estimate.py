"""Estimate a model's accuracy or RMSE on inputs without labels, from the losses that it expects.

This is confidence-based performance estimation. A model expects a loss for each input: the chance
that its class is wrong, or its forecast's variance. Held-out examples are binned by that expected
loss, and each bin gives the ratio of the real loss to the expected one. New inputs' expected losses
are scaled by their bins' ratios.

This assumes covariate shift: the inputs have moved, and the answer for a given input has not.
"""

import math
from collections.abc import Sequence

import numpy as np

from uqbench.metrics.outputs import Outputs, RegressionOutputs
from uqbench.runtime.answering import GAP_LOSS
from uqbench.runtime.rules import Answers

MAX_UNFAMILIAR_SHARE = 0.25  # of the inputs, since held-out examples say nothing of those
_MAX_BINS = 4
_MIN_ROWS_PER_BIN = 150
_Z_95 = 1.96
# A model that is right about its losses overall is off by about this share in a part of the data.
_LOCAL_RELATIVE_ERROR = 0.1


class PerformanceEstimator:
    """An estimator of accuracy or RMSE, fitted to held-out splits and given new inputs in parts."""

    def __init__(self, held_out: Sequence[tuple[Outputs, Answers]]) -> None:
        self._is_regression = isinstance(held_out[0][0], RegressionOutputs)
        expected = np.concatenate([_expected_losses(answers) for _, answers in held_out])
        # A split's losses are absolute errors, or 0 and 1 for classes, which squaring keeps.
        losses = np.concatenate([np.square(split.losses, dtype=float) for split, _ in held_out])
        n_bins = int(np.clip(len(losses) // _MIN_ROWS_PER_BIN, 1, _MAX_BINS))
        self._edges = np.quantile(expected, np.arange(1, n_bins) / n_bins)

        # Each bin is smoothed by one more example, whose loss was just what the model expected.
        pseudo_loss = losses.mean() if self._is_regression else 1.0
        self._held_out_expected = self._sum_by_bin(expected, expected) + pseudo_loss  # [bins]
        self._ratios = (self._sum_by_bin(expected, losses) + pseudo_loss) / self._held_out_expected
        residuals = losses - expected * self._ratios[np.searchsorted(self._edges, expected)]
        self._squared_residuals = self._sum_by_bin(expected, residuals**2) + pseudo_loss**2

        self._new_expected = np.zeros(n_bins)
        self._gap_loss = 0.0  # what gaps add in columns that had none in training
        self._n_rows = 0
        self._n_unfamiliar = 0

    def add(self, answers: Answers, is_counted: np.ndarray) -> None:
        """Add those new inputs that the mask `is_counted` selects."""
        expected = _expected_losses(answers)[is_counted]
        self._new_expected += self._sum_by_bin(expected, expected)
        self._n_rows += len(expected)
        if GAP_LOSS in answers.outputs:
            self._gap_loss += float(answers.outputs[GAP_LOSS][is_counted].sum())
        if answers.is_ood is not None:
            self._n_unfamiliar += int(answers.is_ood[is_counted].sum())

    @property
    def unfamiliar_share(self) -> float:
        """The share of the new inputs that are flagged as out of distribution."""
        return self._n_unfamiliar / self._n_rows

    def estimate(self) -> dict[str, float]:
        """Return the accuracy or the RMSE, and the ends of its 95% interval, by name.

        The interval allows for the sampling of both sets of examples, and for the local error.
        """
        loss = max(float(self._new_expected @ self._ratios) + self._gap_loss, 0) / self._n_rows
        weights = self._new_expected / self._held_out_expected
        # The held-out losses' noise enters by weights**2, and that of the new ones by weights.
        variance = float((weights**2 + weights) @ self._squared_residuals) / self._n_rows**2
        half_width = _Z_95 * math.sqrt(variance + (_LOCAL_RELATIVE_ERROR * loss) ** 2)
        # An interval of that half-width that is symmetric on a log scale stays above zero. Its
        # upper end is at least the linear one, which matters where the loss is 0.
        factor = math.exp(math.asinh(half_width / loss)) if loss else 1
        low = loss / factor
        high = max(loss * factor, loss + half_width)
        if self._is_regression:
            return {"rmse": loss**0.5, "rmse_low": low**0.5, "rmse_high": high**0.5}
        error_rates = {"accuracy": loss, "accuracy_low": high, "accuracy_high": low}
        return {name: max(1 - error_rate, 0) for name, error_rate in error_rates.items()}

    def _sum_by_bin(self, expected: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(self._edges, expected), values, len(self._edges) + 1)


def _expected_losses(answers: Answers) -> np.ndarray:
    """Return each input's chance of a wrong class, or its expected squared error."""
    if "log_probs" in answers.outputs:
        return -np.expm1(answers.outputs["log_probs"].max(axis=1))
    return answers.scores["spread"] ** 2
