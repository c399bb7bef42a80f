"""The two guarantees at their levels, by seeded simulation, and the sets against MAPIE."""

import math

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from uqbench.metrics import conformal
from uqbench.metrics.deferral import deferral_threshold, least_rows, rows_needed

# The error rate among the cases with a score up to t, for uniform scores, and at the score t.
RISKS = {
    "rising": (lambda t: 0.15 * t**2, lambda s: 0.45 * s**2),
    "just too high": (lambda t: 0.051, lambda s: 0.051),
    "bad at both ends": (
        lambda t: 0.12 - 0.24 * t + 0.2 * t**2,
        lambda s: 0.12 - 0.48 * s + 0.6 * s**2,
    ),
}


def thresholds(shape, rows, repeats=600):
    random = np.random.default_rng(0)
    for _ in range(repeats):
        scores = random.random(rows)
        wrong = random.random(rows) < RISKS[shape][1](scores)
        yield min(deferral_threshold(random.random(200), scores, wrong, 0.05), 1)


@pytest.mark.parametrize("rows", [100, 400, 3000])
@pytest.mark.parametrize("shape", RISKS)
def test_the_kept_error_exceeds_its_limit_at_most_one_time_in_twenty(shape, rows):
    broken = [t > -math.inf and RISKS[shape][0](t) > 0.05 for t in thresholds(shape, rows)]
    assert np.mean(broken) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / len(broken))


def test_with_enough_rows_nearly_all_that_may_be_kept_is():
    assert 0.88 < np.mean(list(thresholds("rising", 20_000, 20))) / math.sqrt(0.05 / 0.15) < 1


def test_the_least_number_of_rows_is_exact():
    assert least_rows(0.05) == 59  # 0.95 ** 59 = 0.0485
    for rows, expected in ((58, -math.inf), (59, math.inf)):
        scores = np.linspace(0, 1, rows)
        assert deferral_threshold(scores, scores, np.zeros(rows, bool), 0.05) == expected


def test_the_rows_that_are_asked_for_mostly_suffice():
    random = np.random.default_rng(0)
    scores = random.random(5000)
    rows = rows_needed(scores, random.random(5000) < RISKS["rising"][1](scores), 0.05, beyond=60)
    assert np.mean([t > 0 for t in thresholds("rising", rows, 100)]) > 0.3
    assert rows_needed(scores, random.random(5000) < 0.2, 0.05, beyond=60) is None


def test_per_class_sets_cover_a_rare_class_that_marginal_ones_miss():
    random, coverage = np.random.default_rng(0), {False: [], True: []}

    def drawn(rows):
        labels = (random.random(rows) < 0.03).astype(int)
        odds = 0.03 / 0.97 * np.exp(1.5 * random.normal(1.5 * labels) - 1.125)
        return conformal.lac_scores(np.stack([1 / (1 + odds), odds / (1 + odds)], 1)), labels

    for _ in range(200):
        cal, (scores, labels) = drawn(1500), drawn(2000)
        for per_class, found in coverage.items():
            sets = conformal.sets_of(scores, conformal.calibrate(*cal, 0.1, per_class))
            found.append(list(conformal.class_coverages(sets, labels).values()))
    assert np.mean(coverage[False], axis=0)[1] < 0.3
    common, rare = np.mean(coverage[True], axis=0)
    assert 0.897 < common < 0.904
    assert 0.89 < rare < 0.93


@pytest.mark.parametrize("per_class", [False, True])
def test_mapie_gives_the_same_sets(per_class):
    x, y = make_classification(
        1500, n_informative=5, n_classes=3, weights=[0.6, 0.3], random_state=0
    )
    model, cal, test = (
        LogisticRegression().fit(x[:500], y[:500]),
        slice(500, 1000),
        slice(1000, None),
    )
    wanted = []
    for k in range(3):
        rows = np.flatnonzero((y[cal] == k) | (not per_class)) + 500
        # MAPIE's interpolation is the usual rank where alpha * (n + 1) is whole.
        rows = rows[: (len(rows) + 1) // 10 * 10 - 1]
        oracle = SplitConformalClassifier(model, confidence_level=0.9, conformity_score="lac")
        sets = oracle.conformalize(x[rows], y[rows]).predict_set(x[test])[1][:, k, 0]
        scores = conformal.lac_scores(model.predict_proba(x[rows]))
        limit = conformal.calibrate(scores, y[rows], 0.1, per_class)
        ours = conformal.sets_of(conformal.lac_scores(model.predict_proba(x[test])), limit)
        wanted.append((sets != ours[:, k]).sum())
    assert wanted == [0, 0, 0]


def test_an_empty_set_can_take_the_likeliest_class():
    scores = conformal.lac_scores(np.array([[0.4, 0.6], [0.95, 0.05]]))
    assert conformal.sets_of(scores, 0.1).tolist() == [[False, False], [True, False]]
    assert conformal.sets_of(scores, 0.1, False).tolist() == [[False, True], [True, False]]
