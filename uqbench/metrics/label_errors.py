"""Which labels are likely to be wrong, and how many, from predictions that never saw them.

The count comes from a mixture. Most labels follow the model's prediction, once that is sharpened,
since wrong labels have blurred it. A share of them is drawn without regard to the input. Both the
sharpening and that share are fitted by maximum likelihood, so a model that is merely unsure of its
inputs blames no label. The count is too low where a model has learned the noise itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uqbench.metrics.outputs import ClassificationOutputs, Outputs, RegressionOutputs, take_rows

# From the sharpening, to each label's likelihood if it is right and if it is wrong.
Likelihoods = Callable[[float], tuple[np.ndarray, np.ndarray]]

_SHARES = np.linspace(0, 0.5**0.5, 150) ** 2  # of wrong labels, finer where they are few
_SHARPENINGS = np.geomspace(0.7, 10, 50)
_HALF_OF_CHI_SQUARED = 1.92  # for an interval of 95%
_MAX_ROWS = 20_000
_MIN_LOG_PROB = -50.0
_DEGREES_OF_FREEDOM = 5  # of the residuals of right targets, whose tails are seldom Gaussian
_USUAL_LEVEL = 0.99  # a target outside the central interval of this level is in doubt


class Estimate(NamedTuple):
    """A number of wrong labels, and the ends of its 95% interval."""

    likeliest: int
    low: int
    high: int


def suspicion(outputs: Outputs) -> np.ndarray:
    """Return one minus the probability of each label, or the covering level of each target."""
    if isinstance(outputs, RegressionOutputs):
        return outputs.covering_level
    return -np.expm1(_of_labels(outputs.log_probs.astype(float), outputs))


def surprise(outputs: Outputs) -> np.ndarray:
    """Return a measure that tells apart the examples whose suspicion has rounded to 1."""
    if isinstance(outputs, RegressionOutputs):
        return abs(_standardised_residuals(outputs))
    return -_of_labels(outputs.log_probs, outputs)


def is_in_doubt(outputs: Outputs) -> np.ndarray:
    """Return whether the model prefers another class, or a target is far outside its forecast."""
    if isinstance(outputs, RegressionOutputs):
        return outputs.covering_level > _USUAL_LEVEL
    return ~outputs.correct


def estimate_wrong_labels(outputs: Outputs) -> Estimate:
    """Estimate the number of wrong labels or targets, with its profile-likelihood interval."""
    sample = take_rows(outputs, np.random.default_rng(0).permutation(len(outputs))[:_MAX_ROWS])
    likelihoods = (
        _for_targets(sample) if isinstance(sample, RegressionOutputs) else _for_classes(sample)
    )
    profile = np.full(len(_SHARES), -np.inf)
    for sharpening in _SHARPENINGS:
        if_right, if_wrong = likelihoods(sharpening)
        mixtures = np.outer(1 - _SHARES, if_right) + np.outer(_SHARES, if_wrong)
        profile = np.maximum(profile, np.log(mixtures + 1e-300).sum(axis=1))
    plausible = _SHARES[profile >= profile.max() - _HALF_OF_CHI_SQUARED]
    shares = _SHARES[profile.argmax()], plausible[0], plausible[-1]
    return Estimate(*(round(share * len(outputs)) for share in shares))


def _for_classes(outputs: ClassificationOutputs) -> Likelihoods:
    """Take a wrong label for any of the other classes, with equal chances."""
    from scipy.special import softmax

    log_probs = outputs.log_probs.astype(float).clip(min=_MIN_LOG_PROB)
    n_others = log_probs.shape[1] - 1

    def likelihoods(sharpening: float) -> tuple[np.ndarray, np.ndarray]:
        if_right = _of_labels(softmax(sharpening * log_probs, axis=1), outputs)
        return if_right, (1 - if_right) / n_others

    return likelihoods


def _for_targets(outputs: RegressionOutputs) -> Likelihoods:
    """Take a wrong target for a draw from a heavy-tailed fit to all targets."""
    from scipy.stats import t

    targets, spreads = outputs.labels, _spreads(outputs)
    residuals = _standardised_residuals(outputs)
    if_wrong = t.pdf(targets, 2, np.median(targets), targets.std() or 1)

    def likelihoods(sharpening: float) -> tuple[np.ndarray, np.ndarray]:
        if_right = t.pdf(sharpening * residuals, _DEGREES_OF_FREEDOM)
        return if_right * sharpening / spreads, if_wrong

    return likelihoods


def _of_labels(values: np.ndarray, outputs: ClassificationOutputs) -> np.ndarray:
    return values[np.arange(len(outputs)), outputs.labels]


def _spreads(outputs: RegressionOutputs) -> np.ndarray:
    return outputs.scores["spread"].astype(float).clip(min=1e-12)


def _standardised_residuals(outputs: RegressionOutputs) -> np.ndarray:
    return (outputs.labels - outputs.mean) / _spreads(outputs)
