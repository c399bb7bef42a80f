"""A model's accuracy or RMSE on inputs without labels, from the errors that it expects of itself.

Held-out examples show how those compare with its real errors, at each level of doubt. This assumes
that the inputs have moved, and that the answer for a given input has not.
"""

import math
from collections.abc import Sequence

import numpy as np

from uqbench.metrics.outputs import Outputs, SplitForecasts
from uqbench.runtime.answering import GAP_LOSS
from uqbench.runtime.rules import Answers

MOST_UNFAMILIAR = 0.25  # of the inputs; held-out examples say nothing of those
_LEVELS, _ROWS_OF_A_LEVEL = 4, 150
_Z = 1.96
# A model that is right about its errors overall is off by about this share in a part of the data.
_LOCAL_DOUBT = 0.1


class Estimator:
    def __init__(self, held_out: Sequence[tuple[Outputs, Answers]]) -> None:
        self._is_number = isinstance(held_out[0][0], SplitForecasts)
        expected = np.concatenate([_expected_losses(answers) for _, answers in held_out])
        losses = np.concatenate([np.square(split.losses, dtype=float) for split, _ in held_out])
        count = int(np.clip(len(losses) // _ROWS_OF_A_LEVEL, 1, _LEVELS))
        self._edges = np.quantile(expected, np.arange(1, count) / count)
        # As if each level had one more example, which erred as much as expected.
        one = losses.mean() if self._is_number else 1.0
        self._before = self._by_level(expected, expected) + one
        self._ratios = (self._by_level(expected, losses) + one) / self._before
        misses = losses - expected * self._ratios[np.searchsorted(self._edges, expected)]
        self._noise = self._by_level(expected, misses**2) + one**2
        self._now, self._size, self._unfamiliar = np.zeros(count), 0, 0
        self._gap_loss = 0.0

    def add(self, answers: Answers, is_counted: np.ndarray) -> None:
        expected = _expected_losses(answers)[is_counted]
        self._now += self._by_level(expected, expected)
        self._size += len(expected)
        if GAP_LOSS in answers.outputs:
            self._gap_loss += float(answers.outputs[GAP_LOSS][is_counted].sum())
        if answers.is_ood is not None:
            self._unfamiliar += int(answers.is_ood[is_counted].sum())

    @property
    def unfamiliar_share(self) -> float:
        return self._unfamiliar / self._size

    def estimate(self) -> dict[str, float]:
        """With a 95% interval, for the luck of both sets of examples and for the local doubt."""
        loss = max(float(self._now @ self._ratios) + self._gap_loss, 0) / self._size
        times = self._now / self._before
        variance = float((times**2 + times) @ self._noise) / self._size**2
        reach = _Z * math.sqrt(variance + (_LOCAL_DOUBT * loss) ** 2)
        factor = math.exp(math.asinh(reach / loss)) if loss else 1
        low, high = loss / factor, max(loss * factor, loss + reach)
        if self._is_number:
            return {"rmse": loss**0.5, "rmse_low": low**0.5, "rmse_high": high**0.5}
        ends = {"accuracy": loss, "accuracy_low": high, "accuracy_high": low}
        return {name: max(1 - error, 0) for name, error in ends.items()}

    def _by_level(self, expected: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(self._edges, expected), values, len(self._edges) + 1)


def _expected_losses(answers: Answers) -> np.ndarray:
    """The chance of a wrong class, or the squared error."""
    if "log_probs" in answers.outputs:
        return -np.expm1(answers.outputs["log_probs"].max(axis=1))
    return answers.scores["spread"] ** 2
