"""The score that joins the largest logit with a distance, and the flag that rests on it."""

from operator import call

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import zscore
from sklearn.metrics import roc_auc_score

import uqbench
from uqbench.maths.embeddings import Directions
from uqbench.posthoc.novelty import ClassDistance, NoveltyScore
from uqbench.serve.model import InputWarning

WIDTH = 100
COUNTS = (100, 100, 100, 100, 6)


def embeddings(counts, seed):
    """Draw classes whose means differ in a few directions, as an encoder's do. Some may be new."""
    means = np.random.default_rng(0).normal(size=(8, WIDTH)) * 0.5
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), WIDTH))
    return (1 + means[labels] + noise).astype(np.float32), labels


@pytest.fixture(scope="module")
def blend(evaluated):
    inputs, labels = embeddings(COUNTS, seed=1)
    no_splits = ("dataset.val=0", "dataset.cal=0", "dataset.test=0")
    return evaluated("method=blend_features", *no_splits, data=inputs, label=labels)


def test_the_score_is_its_formula():
    counts = np.array([40, 20, 4])
    (train, labels), (val, _) = embeddings(counts, 1), embeddings((9, 9, 9), 2)
    logits = np.random.default_rng(3).normal(size=(27, 3))
    score = NoveltyScore(Directions([WIDTH], unit_length=False), counts.tolist())
    score.fit(torch.from_numpy(train), torch.from_numpy(labels))
    arguments = torch.from_numpy(val), torch.from_numpy(logits).log_softmax(1)
    score.fit_held_out(*arguments)

    means = np.stack([train[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((train - means[labels]).T, bias=True)
    precision = np.linalg.inv(covariance + 0.01 * train.var(0).sum() * np.eye(WIDTH))
    distances = cdist(val, means, "mahalanobis", VI=precision) ** 2 / (1 + 1 / counts)
    balanced = logits - 1.5 * np.log([20, 20, 4])
    lead = zscore(balanced.max(1) - balanced.mean(1))
    far = zscore(np.log(distances.min(1)))
    assert (far > 1.5).any()
    wanted = 0.6 * far + 2 * (far - 1.5).clip(min=0) - lead.clip(max=1)
    np.testing.assert_allclose(score(*arguments), zscore(wanted), atol=1e-3)


def test_the_first_block_counts_as_much_as_the_others_together():
    points, labels = map(torch.from_numpy, embeddings((50,), seed=1))
    distance = ClassDistance([20, 30, 50]).fit(points, labels, [50])
    first, second, third = map(call, distance.blocks, points.split([20, 30, 50], 1))
    torch.testing.assert_close(distance(points), (first + (second + third) / 2)[:, 0] / 1.02)


def test_a_blend_flags_a_new_class_but_no_rare_one(blend):
    inputs, labels = embeddings((300,) * 6, seed=2)
    predictions = blend.model.predict(inputs)
    flagged = [predictions.is_ood[labels == label].mean() for label in range(6)]
    assert 0.01 < np.mean(flagged[:4]) < 0.07
    assert flagged[4] < 0.1  # it had six rows
    assert flagged[5] > 0.5
    assert roc_auc_score(labels == 5, predictions.scores["novelty"]) > 0.9


def test_the_rows_out_of_fold_score_like_new_ones(blend):
    fresh = blend.model.predict(embeddings(COUNTS, seed=2)[0]).scores["novelty"]
    out_of_fold = blend.predictions["cal"].scores["novelty"]
    np.testing.assert_allclose([out_of_fold.mean(), out_of_fold.std()], [0, 1], atol=1e-6)
    assert abs(fresh.mean()) < 0.4


def test_the_flag_is_stored(blend, tmp_path):
    loaded = uqbench.load(blend.model.save(tmp_path / "model"))
    assert loaded.thresholds.ood == blend.model.thresholds.ood
    assert loaded.thresholds.ood.novelty_threshold > 1


def test_any_method_takes_it_flags_far_inputs_and_needs_validation_rows(evaluated):
    inputs, labels = embeddings(COUNTS[:4], seed=1)
    words = ("method=logistic", "score=novelty")
    result = evaluated(*words, data=inputs, label=labels)
    on_val = result.predictions["val"].scores["novelty"]
    np.testing.assert_allclose([on_val.mean(), on_val.std()], [0, 1], atol=1e-4)
    with pytest.warns(InputWarning):  # the logits of these are huge
        assert result.model.predict(100 * inputs).is_ood.all()
    with pytest.raises(uqbench.UserError, match="score=novelty needs a validation"):
        evaluated(*words, "dataset.val=0", data=inputs, label=labels)
