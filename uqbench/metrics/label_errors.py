"""Which labels are likely to be wrong, and how many, from predictions that never saw them.

The count comes from a mixture. Most labels follow the model's prediction, once that is sharpened,
since wrong labels have blurred it. A share of them is wrong however clear the input is. Both the
sharpening and that share are fitted by maximum likelihood, so a model that is merely unsure of its
inputs blames no label. For the same reason, the count misses wrong labels of ambiguous inputs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from uqbench.metrics.outputs import (
    ClassificationOutputs,
    Outputs,
    RegressionOutputs,
    concatenate_outputs,
    take_rows,
)

Likelihoods = tuple[np.ndarray, np.ndarray]  # of each label if it is right, and if it is wrong

_SHARES = np.linspace(0, 0.5**0.5, 150) ** 2  # of wrong labels, finer where they are few
_SHARPENINGS = np.geomspace(0.7, 10, 30)
_HALF_OF_CHI_SQUARED = 1.92  # for an interval of 95%
_CONFUSION_PRIORS = (1e4, 3, 0.3)  # pseudo-counts; the first makes all wrong classes equally likely
_NEIGHBOURS_WEIGHT = 0.5
_MAX_ROWS = 10_000
_MIN_LOG_PROB = -50.0
_DEGREES_OF_FREEDOM = 5  # of the residuals of right targets, whose tails are seldom Gaussian
_USUAL_LEVEL = 0.99  # a target outside the central interval of this level is in doubt


class Estimate(NamedTuple):
    """A number of wrong labels, and the ends of its 95% interval."""

    likeliest: int
    low: int
    high: int


def with_neighbours(
    outputs: ClassificationOutputs, neighbours: np.ndarray
) -> ClassificationOutputs:
    """Multiply each prediction by the root of its [N, k] neighbours' mean opinion.

    A neighbour's opinion is half its label, and half its own prediction.
    """
    from scipy.special import log_softmax  # slow to import

    opinions = outputs.probs / 2
    opinions[np.arange(len(outputs)), outputs.labels] += 0.5
    mean = sum(opinions[column] for column in neighbours.T) / neighbours.shape[1]
    log_mean = np.log(np.maximum(mean, np.exp(_MIN_LOG_PROB)), dtype=float)
    log_probs = log_softmax(outputs.log_probs + _NEIGHBOURS_WEIGHT * log_mean, axis=1)
    return replace(outputs, log_probs=log_probs)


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


def estimate_wrong_labels(*splits: Outputs) -> Estimate:
    """Estimate the number of wrong labels or targets, with its profile-likelihood interval.

    Each group counts once, since a model that errs on one shot of a scene errs on all of them.
    """
    outputs = reduce(concatenate_outputs, splits)
    rows = np.random.default_rng(0).permutation(len(outputs))[:_MAX_ROWS]
    sample = take_rows(outputs, rows)
    _, groups, sizes = np.unique(_groups_of(splits)[rows], return_inverse=True, return_counts=True)
    likelihoods = list(
        _for_targets(sample) if isinstance(sample, RegressionOutputs) else _for_classes(sample)
    )
    fits = np.array([np.log(_mixtures(pair)) @ (1 / sizes[groups]) for pair in likelihoods])
    best_fit, best_share = np.unravel_index(fits.argmax(), fits.shape)  # of [likelihoods, shares]

    if_right, if_wrong = likelihoods[best_fit]
    slopes = (if_wrong - if_right) / _mixtures(likelihoods[best_fit])[best_share]
    profile = fits.max(axis=0) * _effective_group_size(slopes, groups)
    plausible = _SHARES[profile >= profile.max() - _HALF_OF_CHI_SQUARED]
    shares = _SHARES[best_share], plausible[0], plausible[-1]
    return Estimate(*(round(share * len(outputs)) for share in shares))


def _groups_of(splits: Sequence[Outputs]) -> np.ndarray:
    """Return each example's group, across all splits. Where a split has none, each is its own."""
    numbers, n_earlier = [], 0
    for split in splits:
        groups = np.arange(len(split)) if split.groups is None else split.groups
        numbers.append(n_earlier + np.unique(groups, return_inverse=True)[1])
        n_earlier += len(split)
    return np.concatenate(numbers)


def _mixtures(likelihoods: Likelihoods) -> np.ndarray:
    """Return the likelihood [shares, N] of each label, for each share of wrong ones."""
    if_right, if_wrong = likelihoods
    return np.outer(1 - _SHARES, if_right) + np.outer(_SHARES, if_wrong) + 1e-300


def _effective_group_size(slopes: np.ndarray, groups: np.ndarray) -> float:
    """Return how many independent examples a group is worth (Rao and Scott, 1984).

    `slopes` are those of each example's log-likelihood. The result is 1 if a group's are all alike,
    and the harmonic mean of the groups' sizes if the groups do not matter.
    """
    sizes = np.bincount(groups)
    variance_of_examples = np.cov(slopes, aweights=1 / sizes[groups], ddof=0)
    means = np.bincount(groups, slopes) / sizes
    variance_of_means = means.var(ddof=1) if len(means) > 1 else 0
    if_independent = 1 / np.mean(1 / sizes)
    if variance_of_examples >= if_independent * variance_of_means:
        return float(if_independent)
    return max(float(variance_of_examples / variance_of_means), 1)


def _for_classes(outputs: ClassificationOutputs) -> Iterator[Likelihoods]:
    """Draw a wrong label by how often the other examples of its true class were given it."""
    from scipy.special import softmax

    log_probs, labels = outputs.log_probs.astype(float).clip(min=_MIN_LOG_PROB), outputs.labels
    one_hot = np.eye(log_probs.shape[1])
    is_other = 1 - one_hot[labels]  # [N, C], for each class that may be the true one
    own = one_hot[log_probs.argmax(axis=1)] * is_other  # each example's part of the confusions
    confusions = own.T @ one_hot[labels]  # [C, C], from the predicted class to another label
    to_label, to_any = confusions.T[labels] - own, confusions.sum(axis=1) - own
    chances = [
        is_other * (to_label + prior) / (to_any + prior * (len(one_hot) - 1))
        for prior in _CONFUSION_PRIORS
    ]
    for sharpening in _SHARPENINGS:
        probs = softmax(sharpening * log_probs, axis=1)
        for chance in chances:
            yield _of_labels(probs, outputs), np.vecdot(probs, chance)


def _for_targets(outputs: RegressionOutputs) -> Iterator[Likelihoods]:
    """Draw a wrong target from a heavy-tailed fit to all targets."""
    from scipy.stats import t

    targets, spreads = outputs.labels, _spreads(outputs)
    residuals = _standardised_residuals(outputs)
    if_wrong = t.pdf(targets, 2, np.median(targets), targets.std() or 1)
    for sharpening in _SHARPENINGS:
        yield t.pdf(sharpening * residuals, _DEGREES_OF_FREEDOM) * sharpening / spreads, if_wrong


def _of_labels(values: np.ndarray, outputs: ClassificationOutputs) -> np.ndarray:
    return values[np.arange(len(outputs)), outputs.labels]


def _spreads(outputs: RegressionOutputs) -> np.ndarray:
    return outputs.scores["spread"].astype(float).clip(min=1e-12)


def _standardised_residuals(outputs: RegressionOutputs) -> np.ndarray:
    return (outputs.labels - outputs.mean) / _spreads(outputs)
