"""The linear heads for frozen features, against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import norm
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from tests.support import task
from uqbench.core.learner import Examples
from uqbench.core.splitting import Fold, make_folds
from uqbench.maths.embeddings import Directions
from uqbench.maths.logistic_path import logistic_path
from uqbench.methods.linear_heads import (
    BlockRegression,
    ShrunkAnalysis,
    block_weights,
    linear_network,
)


def classes(counts, blocks, separation=0.5):
    """Return Gaussian classes, and their task."""
    random, width = np.random.default_rng(0), sum(blocks)
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    means = separation * random.normal(size=(len(counts), width))
    inputs = 1 + means[labels] + random.normal(size=(len(labels), width))
    shaped = replace(task(counts=counts), input_shape=(width,), feature_blocks=blocks)
    shaped = replace(shaped, class_names=tuple(map(str, range(len(counts)))))
    return Examples(inputs.astype(np.float32), labels), shaped


def points_of(examples, blocks):
    inputs = torch.from_numpy(examples.inputs)
    return Directions(blocks).fit(inputs)(inputs), torch.from_numpy(examples.labels)


def test_each_block_weighs_the_same_whatever_its_scale():
    examples, _ = classes((40, 40), (5, 20))
    points, _ = points_of(examples, (5, 20))
    variances = [block.var(0, correction=0).sum() for block in points.split([5, 20], 1)]
    np.testing.assert_allclose(variances, 0.5, rtol=1e-4)
    examples.inputs[:, :5] *= np.arange(1, 81)[:, None]
    torch.testing.assert_close(points_of(examples, (5, 20))[0], points)


@pytest.mark.parametrize("width", [8, 200])
def test_the_path_is_scikit_learns_on_each_set_of_rows(width):
    points, labels = points_of(classes((60, 30, 10), (width,))[0], (width,))
    rows, penalties = [torch.arange(70), torch.arange(30, 100)], (1.0, 0.1)
    path = logistic_path(points, labels, 3, rows, penalties, tolerance=1e-10)
    for penalty, fits in zip(penalties, path, strict=True):
        for train, weight, bias in zip(rows, *fits, strict=True):
            oracle = LogisticRegression(C=1 / penalty, tol=1e-8).fit(points[train], labels[train])
            probs = (points @ weight.T + bias).softmax(1)
            np.testing.assert_allclose(probs, oracle.predict_proba(points), atol=0.005)


@pytest.mark.parametrize("width", [8, 200])
def test_lda_is_scikit_learns_with_a_ridge(width):
    class WithRidge(EmpiricalCovariance):
        def fit(self, rows):
            self.covariance_ = super().fit(rows).covariance_ + 6 / 70 * np.eye(width)
            return self

    examples, shaped = classes((60, 30, 10), (width,))
    points, labels = points_of(examples, (width,))
    (fits,) = next(ShrunkAnalysis().path(points, labels, [torch.arange(70)], shaped))
    oracle = LinearDiscriminantAnalysis("lsqr", covariance_estimator=WithRidge())
    oracle.fit(points[:70].double(), labels[:70])
    probs = (points @ fits.weights[0].T + fits.biases[0]).softmax(1)
    np.testing.assert_allclose(probs, oracle.predict_proba(points), atol=1e-4)


@pytest.mark.parametrize("learner", [BlockRegression(), ShrunkAnalysis()])
def test_a_folds_model_gives_its_outputs_and_has_not_seen_their_labels(learner):
    for separation, low, high in ((1.0, 0.95, 1.0), (0.0, 0.2, 0.45)):
        examples, shaped = classes((50, 50, 50), (30, 170), separation)
        folds = make_folds(150, 3, strata=examples.labels)
        learned = learner.learn(examples, folds, shaped, 0)
        logits = [
            linear_network(shaped, state)(torch.from_numpy(examples.inputs[fold.scored]))
            for state, fold in zip(learned.states, folds, strict=True)
        ]
        torch.testing.assert_close(torch.cat(logits), learned.outputs, atol=1e-4, rtol=1e-4)
        labels = examples.labels[np.concatenate([fold.scored for fold in folds])]
        assert low <= np.mean(learned.outputs.argmax(1).numpy() == labels) <= high


def test_the_probe_gives_little_weight_to_a_block_of_noise():
    examples, shaped = classes((100, 100, 100), (20, 20), separation=0.3)
    examples.inputs[:, 20:] = np.random.default_rng(1).normal(size=(300, 20))
    folds = make_folds(300, 5, strata=examples.labels)
    weight = BlockRegression().learn(examples, folds, shaped, 0).states[0]["head.weight"]
    assert weight[:, 20:].norm() < 0.25 * weight[:, :20].norm()


def test_the_blocks_weights_are_the_most_probable():
    random = np.random.default_rng(0)
    labels, logits = random.integers(3, size=200), random.normal(size=(200, 3, 2))
    logits[np.arange(200), labels, 0] += 2

    def loss(weights):
        log_probs = log_softmax(logits @ weights, 1)[np.arange(200), labels]
        return -log_probs.sum() - norm.logpdf(weights, 1, 0.5).sum()

    ours = block_weights(torch.tensor(logits).float(), torch.tensor(labels))
    np.testing.assert_allclose(ours, minimize(loss, np.ones(2)).x, atol=0.01)


def test_lda_keeps_nothing_of_a_class_of_two_rows():
    examples, shaped = classes((30, 30, 2), (20,))
    all_rows = Fold(np.arange(62), np.arange(0))
    (state,) = ShrunkAnalysis().learn(examples, [all_rows], shaped, 0).states
    assert state["head.weight"].any(1).tolist() == [True, True, False]
