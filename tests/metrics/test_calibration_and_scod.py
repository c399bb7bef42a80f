"""The smooth ECE, the classwise ECE and SCOD, against their definitions written out."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import norm

from tests.report.simulated import simulate
from uqbench.metrics.calibration import classwise_ece_terms, smooth_ece_terms
from uqbench.reporting.board import leaderboard
from uqbench.reporting.metrics import scod_on


def predictions(temperature, count=600, classes=4):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(count, classes))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(logits / temperature, axis=1), labels


def smooth_ece_by_definition(confidence, correct):
    grid = (np.arange(500) + 0.5) / 500
    reflections = [sign * confidence + shift for sign in (1, -1) for shift in (-2, 0, 2)]

    def error(bandwidth):
        kernel = sum(norm.pdf(grid[:, None], image, bandwidth) for image in reflections)
        return abs(kernel @ (correct - confidence)).mean() / len(correct)

    return brentq(lambda bandwidth: error(bandwidth) - bandwidth, 0.005, 0.6, xtol=1e-5)


@pytest.mark.parametrize("temperature", [0.2, 1, 3])
def test_the_smooth_ece_is_the_error_at_a_bandwidth_equal_to_it(temperature):
    probs, labels = predictions(temperature, count=300)
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == labels
    expected = smooth_ece_by_definition(confidence, correct)
    assert smooth_ece_terms(confidence, correct).mean() == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(("confidence", "accuracy"), [(1, 1), (1, 0.75), (0.6, 0.9), (1, 0)])
def test_one_confidence_is_off_by_its_gap_to_the_accuracy(confidence, accuracy):
    terms = smooth_ece_terms(np.full(100, confidence, np.float32), np.arange(100) < 100 * accuracy)
    assert terms.mean() == pytest.approx(abs(confidence - accuracy), abs=1e-6)


@pytest.mark.parametrize("temperature", [0.2, 1, 3])
def test_the_classwise_ece_averages_each_class_against_the_rest(temperature):
    probs, labels = predictions(temperature)
    total = 0
    for k in range(4):
        for low in np.arange(10) / 10:
            in_bin = (low < probs[:, k]) & (probs[:, k] <= low + 0.1)
            total += abs((labels[in_bin] == k).sum() - probs[in_bin, k].sum()) / len(labels)
    assert classwise_ece_terms(probs, labels, 10).mean() == pytest.approx(total / 4)


def scod_by_definition(scores, is_error, ood_scores):
    costs = np.concatenate([is_error / 2, np.full(len(ood_scores), 0.5)])
    in_order = costs[np.argsort(np.concatenate([scores, ood_scores]))]
    return (in_order.cumsum() / np.arange(1, len(costs) + 1)).mean()


def test_scod_counts_kept_errors_and_ood_inputs_and_varies_as_under_resampling():
    (result,) = simulate("softmax", [0])
    test, ood = result.predictions["test"], result.predictions["ood_far"].scores["entropy"]
    scores = test.scores["entropy"]
    expected = scod_by_definition(scores, test.losses, ood)
    assert result.metrics["scod_aurc_far"] == pytest.approx(expected)

    (board,) = leaderboard([result])
    value, terms, _ = board.first.measures[scod_on("ood_far")]
    assert value == pytest.approx(expected)
    resampled = [
        scod_by_definition(scores[rows], test.losses[rows], ood[others])
        for rows, others in np.random.default_rng(0).integers(400, size=(1000, 2, 400))
    ]
    variance = sum(side.var() / len(side) for side in terms.values())
    assert np.sqrt(variance) == pytest.approx(np.std(resampled), rel=0.1)
