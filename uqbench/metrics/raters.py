"""How well a score agrees with the disagreement among raters, and how well any score could.

`votes` [N, C] counts the raters who chose each class. A few votes only hint at an example's true
probabilities, so even a model that knew those would not reach a correlation of 1.
"""

from collections.abc import Mapping
from itertools import product

import numpy as np

from uqbench.metrics import ranking
from uqbench.metrics.per_class import subset_mean_terms
from uqbench.system.fingerprint import digest_array
from uqbench.system.sharing import shared

AGREEMENT = "spearman_with_raters"
CEILING = "spearman_ceiling"

_ALEATORIC_SCORES = ("aleatoric", "expected_entropy", "entropy")  # a method's first one counts
_MIN_RATERS = 2  # a single one cannot disagree
_DISSENT_LEVELS = 32
_DISSENT_CONCENTRATIONS = (0.05, 0.25, 1, 4, 30)  # from one rival class to an even spread over all
_EM_STEPS = 200
_SIMULATED_EXAMPLES = 40_000


def entropy(probs: np.ndarray) -> np.ndarray:
    """Return the entropy of each row of probabilities, of which some may be 0."""
    return -(probs * np.log(np.where(probs > 0, probs, 1))).sum(axis=1)


def agreement_terms(scores: Mapping[str, np.ndarray], votes: np.ndarray) -> np.ndarray | None:
    """Return the terms of Spearman's correlation of the aleatoric score with the votes' entropy.

    Only examples with two or more raters count. If either side is constant, there is none.
    """
    score = next(scores[name] for name in _ALEATORIC_SCORES if name in scores)
    is_rated = votes.sum(axis=1) >= _MIN_RATERS
    if not is_rated.any():
        return None
    terms = ranking.rank_correlation_terms(score[is_rated], _disagreement(votes[is_rated]))
    return None if terms is None else subset_mean_terms(terms, is_rated)


def noise_ceiling(votes: np.ndarray) -> float:
    """Estimate the agreement of a model that knows each example's true probabilities.

    This is empirical Bayes. A distribution of true probabilities is fitted to the votes. Examples
    are then drawn from it, and rated by as many raters as the real ones had.

    It takes raters to be independent and alike. On 3,000 simulated examples of 2 to 10 classes, it
    was off by up to 0.06 with 50 raters, 0.1 with five or ten, and 0.36 with two or three.
    """
    rated = votes[votes.sum(axis=1) >= _MIN_RATERS]
    return shared("noise ceiling", digest_array(rated), lambda: _simulated_ceiling(rated))


def _disagreement(votes: np.ndarray) -> np.ndarray:
    """Return the entropy of the votes' shares, rounded so that equal ones tie in any order."""
    return entropy(votes / votes.sum(axis=1, keepdims=True)).round(12)


def _simulated_ceiling(votes: np.ndarray) -> float:
    """Fit a mixture to the votes, and correlate true with observed entropy in draws from it.

    In a component, one class leads with the probability 1 - dissent. The others divide the rest by
    a symmetric Dirichlet distribution. Entropy ignores which class is which, so the mixture may.
    """
    n_classes = votes.shape[1]
    # Most examples are nearly clear, so the levels lie densest near 0.
    levels = ((np.arange(_DISSENT_LEVELS) + 0.5) / _DISSENT_LEVELS) ** 2 * (1 - 1 / n_classes)
    components = np.array(list(product(levels, _DISSENT_CONCENTRATIONS)))  # [K, 2]
    patterns, counts = np.unique(np.sort(votes, axis=1), axis=0, return_counts=True)  # [P, C], [P]
    log_likelihoods = np.column_stack([_log_likelihood(patterns, *pair) for pair in components])
    joint = _fit_mixture(log_likelihoods, counts)

    generator = np.random.default_rng(0)
    drawn = generator.choice(joint.size, _SIMULATED_EXAMPLES, p=joint.ravel())
    pattern, component = np.unravel_index(drawn, joint.shape)
    dissent, concentration = components[component].T[:, :, None]  # each [S, 1]
    rest = generator.gamma(concentration, size=(len(drawn), n_classes - 1)) + np.finfo(float).tiny
    probs = np.hstack([1 - dissent, dissent * (rest / rest.sum(axis=1, keepdims=True))])
    simulated = generator.multinomial(patterns.sum(axis=1)[pattern], probs)
    return ranking.rank_correlation(entropy(probs), _disagreement(simulated)) or 0.0


def _log_likelihood(votes: np.ndarray, dissent: float, concentration: float) -> np.ndarray:
    """Return each row's log-likelihood under one component, up to a constant for that row."""
    from scipy.special import gammaln, logsumexp  # slow to import

    # Each [P, C] has a column for each class that may be the leading one.
    dissenting = votes.sum(axis=1, keepdims=True) - votes
    binomial = votes * np.log1p(-dissent) + dissenting * np.log(dissent)
    by_class = gammaln(votes + concentration) - gammaln(concentration)
    total = concentration * (votes.shape[1] - 1)
    of_others = by_class.sum(axis=1, keepdims=True) - by_class
    dirichlet_multinomial = of_others + gammaln(total) - gammaln(dissenting + total)
    return np.asarray(logsumexp(binomial + dirichlet_multinomial, axis=1))


def _fit_mixture(log_likelihoods: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fit the weights by EM, and return the probability [P, K] of each pattern and component."""
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    shares = counts / counts.sum()
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(_EM_STEPS):
        weights *= (shares / (likelihoods @ weights)) @ likelihoods
    return (shares / (likelihoods @ weights))[:, None] * likelihoods * weights
