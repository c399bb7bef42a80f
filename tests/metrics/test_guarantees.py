"""The guarantees at their levels, by seeded simulation, and the sets against MAPIE."""

import math

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from uqbench.core.roles import Role
from uqbench.metrics import conformal
from uqbench.metrics.classification import deferral_rules
from uqbench.metrics.deferral import deferral_threshold, min_kept_rows, rows_needed
from uqbench.metrics.flag import fit_ood_flag
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.runtime.thresholds import lac_scores, prediction_sets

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
    assert min_kept_rows(0.05) == 59  # 0.95 ** 59 = 0.0485
    for rows, expected in ((58, -math.inf), (59, math.inf)):
        scores = np.linspace(0, 1, rows)
        assert deferral_threshold(scores, scores, np.zeros(rows, bool), 0.05) == expected


def test_the_rows_that_are_asked_for_mostly_suffice():
    random = np.random.default_rng(0)
    scores = random.random(5000)
    rows = rows_needed(scores, random.random(5000) < RISKS["rising"][1](scores), 0.05, more_than=60)
    assert np.mean([t > 0 for t in thresholds("rising", rows, 100)]) > 0.3
    assert rows_needed(scores, random.random(5000) < 0.2, 0.05, more_than=60) is None


def test_per_class_sets_cover_a_rare_class_that_marginal_ones_miss():
    random, coverage = np.random.default_rng(0), {"marginal": [], "per_class": []}

    def drawn(rows):
        labels = (random.random(rows) < 0.03).astype(int)
        odds = 0.03 / 0.97 * np.exp(1.5 * random.normal(1.5 * labels) - 1.125)
        return lac_scores(np.stack([1 / (1 + odds), odds / (1 + odds)], 1)), labels

    for _ in range(200):
        cal, (scores, labels) = drawn(1500), drawn(2000)
        for kind, found in coverage.items():
            sets = prediction_sets(scores, conformal.set_threshold(*cal, 0.1, kind))
            found.append(list(conformal.class_coverages(sets, labels).values()))
    assert np.mean(coverage["marginal"], axis=0)[1] < 0.3
    common, rare = np.mean(coverage["per_class"], axis=0)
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
        scores = lac_scores(model.predict_proba(x[rows]))
        limit = conformal.set_threshold(
            scores, y[rows], 0.1, "per_class" if per_class else "marginal"
        )
        ours = prediction_sets(lac_scores(model.predict_proba(x[test])), limit)
        wanted.append((sets != ours[:, k]).sum())
    assert wanted == [0, 0, 0]


def test_an_empty_set_can_take_the_likeliest_class():
    scores = lac_scores(np.array([[0.4, 0.6], [0.95, 0.05]]))
    assert prediction_sets(scores, 0.1).tolist() == [[False, False], [True, False]]
    assert prediction_sets(scores, 0.1, False).tolist() == [[False, True], [True, False]]


def classes_drawn(random, rows, priors, sharpness):
    """Gaussian classes, and their posterior raised to a power."""
    labels, centres = random.choice(len(priors), rows, p=priors), 2.5 * np.eye(len(priors))
    logits = 2.5 * (centres[labels] + random.normal(size=(rows, len(priors)))) + np.log(priors)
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
    random, hits, counts, sizes = np.random.default_rng(0), 0, 0, []
    for _ in range(300):
        cal, (scores, labels) = (classes_drawn(random, n, priors, sharpness) for n in (rows, 600))
        sets = prediction_sets(
            scores, conformal.set_threshold(*cal, 0.1, "auto"), allow_empty=False
        )
        hits += np.bincount(labels, sets[np.arange(600), labels], len(priors))
        counts += np.bincount(labels, minlength=len(priors))
        sizes.append(sets.sum(axis=1).mean())
    for prior in set(priors):
        assert hits[np.equal(priors, prior)].sum() / counts[np.equal(priors, prior)].sum() > 0.885
    assert np.mean(sizes) < max(len(priors) / 3, 1.5)


def outputs(wrong=None, groups=None, **scores):
    size = len(scores["unfamiliarity"])
    labels = np.zeros(size, int) if wrong is None else wrong.astype(int)
    log_probs = np.tile(np.log([0.9, 0.1]), (size, 1))
    return SplitOutputs(Role.CAL, log_probs, labels, np.arange(size), scores, groups=groups)


@pytest.mark.parametrize("rows", [5, 18, 19, 39, 60, 400])
@pytest.mark.parametrize("own", ["entropy", "knn_distance"])
@pytest.mark.parametrize("correlation", [0, 0.9])
def test_the_ood_flag_keeps_its_rate_of_false_alarms(rows, own, correlation):
    random, rates = np.random.default_rng(0), []

    def drawn(size):
        first, second = random.multivariate_normal(
            [0, 0], [[1, correlation], [correlation, 1]], size
        ).T
        return outputs(unfamiliarity=np.exp(first / 3 - 0.5), **{own: second})

    later = drawn(20_000).scores
    for _ in range(400):
        flag = fit_ood_flag({"cal": drawn(rows)}, own, 0.05)
        rates.append(flag.predict(later, own).mean())
    assert np.mean(rates) <= 0.05 + 2 * np.std(rates) / 20
    assert (flag.score_threshold is not None) == (own == "knn_distance" and rows >= 39)
    assert rows < 400 or np.mean(rates) > 0.04


@pytest.mark.parametrize(("count", "size"), [(10, 500), (100, 20), (600, 3)])
def test_deferral_keeps_its_promise_where_errors_come_in_groups(count, size):
    """Some groups are hard, and the score does not know them."""
    random, limits = np.random.default_rng(0), []
    settings = MetricSettings(bins=15, alpha=0.1, risk=0.01, false_alarm_rate=0.05, max_error=0.05)

    def drawn():
        groups = np.arange(count * size) // size
        score, distance = random.random((2, len(groups)))
        wrong = (random.random(count) < 0.16)[groups] & (random.random(len(groups)) < score)
        return outputs(wrong, groups, entropy=score, unfamiliarity=distance)

    for _ in range(300):
        rules = deferral_rules(
            {"val": drawn(), "cal": drawn()}, Declared(*["entropy"] * 2), settings
        )
        limits.append(min(rules.thresholds.deferral.threshold, 1))
    assert np.mean(0.08 * np.array(limits) > 0.05) <= 0.05  # the error up to t is 0.08 t
    assert count < 600 or np.mean(np.array(limits) > 0) > 0.4
