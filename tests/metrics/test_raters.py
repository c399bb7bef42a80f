"""The agreement with raters, its interval's terms, and its ceiling."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy, spearmanr

from uqbench.metrics.ranking import rank_correlation_terms
from uqbench.metrics.raters import agreement_terms, noise_ceiling


def true_probabilities(kind, n_classes, count, generator):
    if kind == "sparse":
        return generator.dirichlet([0.05] * n_classes, count)
    if kind == "flat":
        return generator.dirichlet([1] * n_classes, count)
    probs = softmax(6 * generator.normal(size=(count, n_classes)), axis=1)
    return 0.97 * probs + 0.03 / n_classes  # raters slip even on clear examples


def test_the_agreement_is_spearmans_on_the_examples_with_several_raters():
    generator = np.random.default_rng(0)
    probs = true_probabilities("flat", 3, 300, generator)
    votes = generator.multinomial(generator.integers(7, size=300), probs)
    scores = {"entropy": generator.random(300), "expected_entropy": entropy(probs, axis=1)}
    is_rated = votes.sum(axis=1) > 1
    disagreement = entropy(np.sort(votes[is_rated]), axis=1).round(9)
    expected = spearmanr(scores["expected_entropy"][is_rated], disagreement).statistic
    assert agreement_terms(scores, votes).mean() == pytest.approx(expected)
    assert agreement_terms(scores, np.tile([4, 0, 0], (300, 1))) is None
    assert agreement_terms(scores, np.zeros((300, 3), int)) is None


def test_the_terms_are_the_jackknifes_pseudo_values():
    generator = np.random.default_rng(0)
    first = generator.normal(size=200).round(1)
    second = (first + generator.normal(size=200)).round().clip(min=0)
    without = [spearmanr(np.delete(first, i), np.delete(second, i)).statistic for i in range(200)]
    pseudo_values = 200 * spearmanr(first, second).statistic - 199 * np.array(without)
    assert rank_correlation_terms(first, second) == pytest.approx(pseudo_values, abs=0.04)


@pytest.mark.parametrize("kind", ["sparse", "flat", "slips"])
@pytest.mark.parametrize(("n_classes", "n_raters"), [(2, 10), (3, 5), (10, 50)])
def test_the_ceiling_is_what_the_true_probabilities_reach(kind, n_classes, n_raters):
    generator = np.random.default_rng(0)
    probs = true_probabilities(kind, n_classes, 20_000, generator)
    votes = generator.multinomial(n_raters, probs)
    reached = agreement_terms({"entropy": entropy(probs, axis=1)}, votes).mean()
    tolerance = 0.03 if n_raters == 50 else 0.08
    assert noise_ceiling(votes[:3000]) == pytest.approx(reached, abs=tolerance)


def test_votes_on_equally_hard_examples_leave_little_to_agree_with():
    assert noise_ceiling(np.random.default_rng(0).multinomial(50, [0.9, 0.1], 3000)) < 0.25
