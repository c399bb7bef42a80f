"""The guarantees at their levels, by seeded simulation, and the sets against MAPIE."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from uqbench.core.roles import Role
from uqbench.metrics.classification import deferral_rules
from uqbench.metrics.conformal import class_coverages, prediction_set_threshold
from uqbench.metrics.deferral import deferral_threshold, min_kept_rows, rows_needed
from uqbench.metrics.dependence import Dependence
from uqbench.metrics.ood_flag import fit_ood_flag
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.runtime.thresholds import lac_scores, prediction_sets


class Risk(NamedTuple):
    """How a simulated model errs, whose scores are uniform on [0, 1]."""

    at: Callable  # the error rate at a score
    up_to: Callable  # the error rate among the cases up to a score


RISKS = {
    "rising": Risk(lambda s: 0.45 * s**2, lambda t: 0.15 * t**2),
    "just too high": Risk(lambda s: 0.051, lambda t: 0.051),
    "bad at both ends": Risk(
        lambda s: 0.12 - 0.48 * s + 0.6 * s**2, lambda t: 0.12 - 0.24 * t + 0.2 * t**2
    ),
}


def deferral_thresholds(risk, rows, repeats):
    """Return the thresholds for an error of 5%, from repeated draws of val and cal."""
    random = np.random.default_rng(0)
    thresholds = []
    for _ in range(repeats):
        scores = random.random(rows)
        is_wrong = random.random(rows) < RISKS[risk].at(scores)
        thresholds.append(deferral_threshold(random.random(200), scores, is_wrong, 0.05))
    return np.minimum(thresholds, 1)


@pytest.mark.parametrize("rows", [100, 400, 3000])
@pytest.mark.parametrize("risk", RISKS)
def test_the_kept_error_exceeds_its_limit_at_most_one_time_in_twenty(risk, rows):
    thresholds = deferral_thresholds(risk, rows, repeats=600)
    is_broken = [t > -math.inf and RISKS[risk].up_to(t) > 0.05 for t in thresholds]
    assert np.mean(is_broken) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / len(thresholds))


def test_with_enough_rows_nearly_all_that_may_be_kept_is():
    best_threshold = math.sqrt(0.05 / 0.15)
    assert 0.88 < deferral_thresholds("rising", 20_000, repeats=20).mean() / best_threshold < 1


def test_the_least_number_of_rows_is_exact():
    assert min_kept_rows(0.05) == 59  # 0.95 ** 59 = 0.0485
    for rows, expected in ((58, -math.inf), (59, math.inf)):
        scores = np.linspace(0, 1, rows)
        assert deferral_threshold(scores, scores, np.zeros(rows, bool), 0.05) == expected


def test_the_rows_that_are_asked_for_mostly_suffice():
    random = np.random.default_rng(0)
    scores = random.random(5000)
    rows = rows_needed(scores, random.random(5000) < RISKS["rising"].at(scores), 0.05, more_than=60)
    assert np.mean(deferral_thresholds("rising", rows, repeats=100) > 0) > 0.3
    assert rows_needed(scores, random.random(5000) < 0.2, 0.05, more_than=60) is None


def test_per_class_sets_cover_a_rare_class_that_marginal_ones_miss():
    random = np.random.default_rng(0)

    def draw(rows):
        labels = (random.random(rows) < 0.03).astype(int)
        odds = 0.03 / 0.97 * np.exp(1.5 * random.normal(1.5 * labels) - 1.125)
        return lac_scores(np.stack([1 / (1 + odds), odds / (1 + odds)], 1)), labels

    coverages = {"marginal": [], "per_class": []}
    for _ in range(200):
        cal = draw(1500)
        scores, labels = draw(2000)
        for kind, by_draw in coverages.items():
            sets = prediction_sets(scores, prediction_set_threshold(*cal, 0.1, kind))
            by_draw.append(list(class_coverages(sets, labels).values()))
    assert np.mean(coverages["marginal"], axis=0)[1] < 0.3
    common, rare = np.mean(coverages["per_class"], axis=0)
    assert 0.897 < common < 0.904
    assert 0.89 < rare < 0.93


@pytest.mark.filterwarnings("ignore:WARNING. your conformalization dataset has less labels")
@pytest.mark.parametrize("kind", ["marginal", "per_class"])
def test_mapie_gives_the_same_sets(kind):
    x, y = make_classification(
        1500, n_informative=5, n_classes=3, weights=[0.6, 0.3], random_state=0
    )
    model = LogisticRegression().fit(x[:500], y[:500])
    test = x[1000:]
    for k in range(3):
        cal = np.arange(500, 1000)
        if kind == "per_class":
            cal = cal[y[cal] == k]
        # MAPIE's interpolation is the usual rank where alpha * (n + 1) is whole.
        cal = cal[: (len(cal) + 1) // 10 * 10 - 1]
        mapie = SplitConformalClassifier(model, confidence_level=0.9, conformity_score="lac")
        _, expected = mapie.conformalize(x[cal], y[cal]).predict_set(test)
        threshold = prediction_set_threshold(
            lac_scores(model.predict_proba(x[cal])), y[cal], 0.1, kind
        )
        sets = prediction_sets(lac_scores(model.predict_proba(test)), threshold)
        np.testing.assert_array_equal(sets[:, k], expected[:, k, 0])


def test_an_empty_set_can_take_the_likeliest_class():
    scores = lac_scores(np.array([[0.4, 0.6], [0.95, 0.05]]))
    assert prediction_sets(scores, 0.1).tolist() == [[False, False], [True, False]]
    filled = prediction_sets(scores, 0.1, allow_empty=False)
    assert filled.tolist() == [[False, True], [True, False]]


def gaussian_classes(random, rows, priors, sharpness):
    """Return the LAC scores of the true posterior raised to a power, and the labels."""
    labels = random.choice(len(priors), rows, p=priors)
    inputs = 2.5 * np.eye(len(priors))[labels] + random.normal(size=(rows, len(priors)))
    logits = 2.5 * inputs + np.log(priors)
    return lac_scores(softmax(sharpness * logits, axis=1)), labels


@pytest.mark.parametrize(
    ("priors", "rows", "sharpness"),
    [
        ([0.13] * 5 + [0.0035] * 100, 155, 1),  # no small class can be calibrated alone
        ([0.13] * 5 + [0.0035] * 100, 155, 3),  # and the model is far too sure
        ([0.6, 0.3, 0.06, 0.03, 0.01], 200, 2),
        ([0.99, 0.01], 300, 1),  # even the pool is too small
    ],
)
def test_the_default_sets_cover_common_and_rare_classes(priors, rows, sharpness):
    random = np.random.default_rng(0)
    scores, labels = gaussian_classes(random, 30_000, priors, sharpness)
    is_covered, label_priors, sizes = [], [], []
    for _ in range(300):
        cal, test = random.integers(30_000, size=rows), random.integers(30_000, size=600)
        threshold = prediction_set_threshold(scores[cal], labels[cal], 0.1, "auto")
        sets = prediction_sets(scores[test], threshold, allow_empty=False)
        is_covered.append(sets[np.arange(600), labels[test]])
        label_priors.append(np.take(priors, labels[test]))
        sizes.append(np.count_nonzero(sets) / 600)
    for prior in set(priors):
        assert np.mean(is_covered, where=np.equal(label_priors, prior)) > 0.885
    assert np.mean(sizes) < max(len(priors) / 3, 1.5)


@pytest.mark.parametrize("sharpness", [0.5, 3])
def test_classes_with_many_examples_in_few_groups_are_covered_by_small_sets(sharpness):
    random = np.random.default_rng(0)
    scores, labels = gaussian_classes(random, 10_000, [1 / 40] * 40, sharpness)
    coverages, sizes = [], []
    for _ in range(20):
        cal = random.integers(len(labels), size=160).repeat(4)  # about four groups of each class
        threshold = prediction_set_threshold(scores[cal], labels[cal], 0.1, "auto", Dependence(cal))
        sets = prediction_sets(scores, threshold, allow_empty=False)
        coverages.append(sets[np.arange(len(labels)), labels].mean())
        sizes.append(sets.sum(axis=1).mean())
    assert 0.89 < np.mean(coverages) < 0.95
    assert np.mean(sizes) < 8


def outputs(is_wrong=None, groups=None, **scores):
    size = len(scores["unfamiliarity"])
    labels = np.zeros(size, int) if is_wrong is None else is_wrong.astype(int)
    log_probs = np.broadcast_to(np.log([0.9, 0.1]), (size, 2))
    return ClassificationOutputs(
        Role.CAL, log_probs, labels, np.arange(size), scores, groups=groups
    )


@pytest.mark.parametrize("rows", [5, 18, 19, 39, 60, 400])
@pytest.mark.parametrize("ood_score", ["entropy", "knn_distance"])
@pytest.mark.parametrize("correlation", [0, 0.9])
def test_the_ood_flag_keeps_its_rate_of_false_alarms(rows, ood_score, correlation):
    random = np.random.default_rng(0)

    def draw(size):
        first, noise = random.normal(size=(2, size))
        second = correlation * first + math.sqrt(1 - correlation**2) * noise
        return outputs(unfamiliarity=np.exp(first / 3 - 0.5), **{ood_score: second})

    later = draw(20_000).scores
    flags = [fit_ood_flag({"cal": draw(rows)}, ood_score, 0.05) for _ in range(400)]
    rates = [np.count_nonzero(flag.predict(later, ood_score)) / 20_000 for flag in flags]
    assert np.mean(rates) <= 0.05 + 2 * np.std(rates) / math.sqrt(len(rates))
    assert rows < 400 or np.mean(rates) > 0.04
    watches_the_score = ood_score == "knn_distance" and rows >= 39
    assert all((flag.score_threshold is not None) == watches_the_score for flag in flags)


@pytest.mark.parametrize(("count", "size"), [(10, 500), (100, 20), (600, 3)])
def test_deferral_keeps_its_promise_where_errors_come_in_groups(count, size):
    """Some groups are hard, and the score does not know them."""
    random = np.random.default_rng(0)
    settings = MetricSettings(bins=15, alpha=0.1, risk=0.01, false_alarm_rate=0.05, max_error=0.05)

    def draw():
        groups = np.arange(count * size) // size
        score, distance = random.random((2, len(groups)))
        is_hard = (random.random(count) < 0.16)[groups]
        is_wrong = is_hard & (random.random(len(groups)) < score)
        return outputs(is_wrong, groups, entropy=score, unfamiliarity=distance)

    thresholds = np.empty(300)
    for k in range(len(thresholds)):
        predictions = {"val": draw(), "cal": draw()}
        rules = deferral_rules(predictions, DeclaredScores("entropy", "entropy"), settings)
        thresholds[k] = min(rules.thresholds.deferral.threshold, 1)
    assert np.mean(0.08 * thresholds > 0.05) <= 0.05  # the error up to t is 0.08 t
    assert count < 600 or np.mean(thresholds > 0) > 0.4
