from itertools import islice

import numpy as np
import pytest
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, MaxHerding, UncertaintySampling
from sklearn.linear_model import LogisticRegression

from uqbench.engine.picking import herd
from uqbench.maths import picking
from uqbench.maths.near_copies import copy_groups


@pytest.fixture
def pool():
    """Return points in three classes, the labels of the first 15, and a classifier of those."""
    random = np.random.default_rng(0)
    classes = np.arange(150) % 3
    points = random.normal(size=(150, 4)) + 1.5 * np.eye(4)[classes]
    labels = np.where(np.arange(150) < 15, classes, np.nan)
    return (
        points,
        labels,
        SklearnClassifier(LogisticRegression(), classes=[0, 1, 2]).fit(points, labels),
    )


def herded(points, uncertainty, labelled, count):
    return list(
        islice(picking.herding(points, uncertainty, labelled, np.random.default_rng(0)), count)
    )


def max_herding(points, labels, bandwidth, count):
    oracle = MaxHerding(normalize_samples=False, metric_dict={"gamma": 1 / bandwidth})
    return oracle.query(points, labels, batch_size=count)


@pytest.mark.parametrize("n_labelled", [0, 15])
def test_with_equal_weights_herding_is_scikit_activemls_max_herding(pool, n_labelled):
    points, labels, _ = pool
    labels[n_labelled:] = np.nan
    labelled, unlabelled = np.split(points, [n_labelled])
    bandwidth = picking.squared_bandwidth(unlabelled, np.random.default_rng(0))
    ours = herded(unlabelled, np.ones(len(unlabelled)), labelled, 12)
    assert ours == list(max_herding(points, labels, bandwidth, 12) - n_labelled)


def test_an_uncertainty_of_three_counts_as_three_copies_do_in_max_herding(pool):
    points, labels, _ = pool
    weights = np.random.default_rng(1).integers(1, 5, 135) ** 2
    originals = np.append(np.arange(15), 15 + np.repeat(np.arange(135), weights))
    bandwidth = picking.squared_bandwidth(points[15:], np.random.default_rng(0))
    theirs = max_herding(points[originals], labels[originals], bandwidth, 10)
    assert herded(points[15:], weights, points[:15], 10) == list(originals[theirs] - 15)


def test_the_margin_ranks_as_scikit_activemls(pool):
    points, labels, classifier = pool
    theirs = UncertaintySampling("margin_sampling").query(points, labels, classifier, batch_size=10)
    ours = picking.one_minus_margin(classifier.predict_proba(points[15:]))
    assert list(15 + np.argsort(-ours)[:10]) == list(theirs)


def test_badge_draws_with_scikit_activemls_chances(pool):
    points, labels, classifier = pool
    theirs, chances = Badge(random_state=0).query(
        points, labels, classifier, batch_size=5, return_utilities=True
    )
    ours = []

    class Following:
        def choice(self, _, p):
            ours.append(p)
            return theirs[len(ours)] - 15

    probs = classifier.predict_proba(points[15:])
    order = picking.badge(points[15:], probs - np.eye(3)[probs.argmax(1)], Following())
    assert list(islice(order, 5)) == list(np.subtract(theirs, 15))
    np.testing.assert_allclose(ours, np.nan_to_num(chances[1:, 15:]), atol=1e-9)


def test_a_priority_sample_keeps_the_heavy_rows_and_an_unbiased_sum():
    random = np.random.default_rng(0)
    weights = np.append(np.full(5, 100.0), random.random(500))
    samples = [picking.priority_sample(weights, random, 50) for _ in range(400)]
    assert all(list(rows[:5]) == [0, 1, 2, 3, 4] for rows, _ in samples)
    light = np.mean([new[5:].sum() for _, new in samples])
    assert light == pytest.approx(weights[5:].sum(), rel=0.03)


def test_herding_goes_through_a_pool_that_is_larger_than_its_sample(monkeypatch):
    monkeypatch.setattr(picking, "_PICKS_PER_SAMPLE", 7)
    monkeypatch.setattr(picking.priority_sample, "__defaults__", (20,))
    points = np.random.default_rng(0).normal(size=(60, 3))
    assert sorted(herded(points, np.zeros(60), points[:0], 100)) == list(range(60))


@pytest.mark.parametrize("n_features", [1, 2, 5, 50])
def test_independent_points_are_no_near_copies(n_features):
    points = np.random.default_rng(0).normal(size=(1000, n_features))
    assert len(set(copy_groups(points, is_embedding=n_features > 2))) >= 999


def test_near_copies_share_a_group_and_only_one_of_them_is_picked():
    random = np.random.default_rng(0)
    originals = random.normal(size=(100, 20))
    points = np.vstack(
        [originals, originals[:30] + random.normal(0, 0.02, (30, 20)), originals[:5]]
    )
    source = np.concatenate([np.arange(100), np.arange(30), np.arange(5)])
    assert list(copy_groups(points, is_embedding=False)) == list(source)
    picks = herd(points, originals[:10] + 0.01, False, count=200)
    assert sorted(source[picks]) == list(range(10, 100))
