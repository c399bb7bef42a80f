"""The metrics of single classes, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics as oracle

from uqbench.core.roles import Role
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.per_class import class_terms, headline_class_metrics


def outputs(shares, count=300):
    random = np.random.default_rng(0)
    labels = random.choice(len(shares), count, p=shares)
    logits = (random.normal(size=(count, len(shares))) + np.eye(len(shares))[labels]).round(1)
    return ClassificationOutputs(
        Role.TEST, log_softmax(logits, 1).round(6), labels, np.arange(count), {}
    )


def by_scikit_learn(split, positives, weights=None):
    predicted = split.log_probs.argmax(1)
    weighted = {"sample_weight": weights}
    pairs = [(split.labels == k, split.log_probs[:, k]) for k in positives]
    recalls = oracle.recall_score(split.labels, predicted, average=None, **weighted)
    precisions = oracle.precision_score(split.labels, predicted, average=None, **weighted)
    return {
        **{f"precision_{'abc'[k]}": precisions[k] for k in positives},
        "class_auroc": np.mean([oracle.roc_auc_score(*pair, **weighted) for pair in pairs]),
        "average_precision": np.mean(
            [oracle.average_precision_score(*pair, **weighted) for pair in pairs]
        ),
        "balanced_accuracy": oracle.balanced_accuracy_score(split.labels, predicted, **weighted),
        **{f"recall_{name}": recall for name, recall in zip("abc", recalls, strict=False)},
    }


@pytest.mark.parametrize(
    ("shares", "positives"), [((0.8, 0.2), [1]), ((0.1, 0.9), [0]), ((0.7, 0.2, 0.1), [0, 1, 2])]
)
def test_the_means_are_scikit_learns_and_the_terms_their_derivatives(shares, positives):
    split = outputs(shares)
    terms = class_terms(split, "abc"[: len(shares)])
    expected = by_scikit_learn(split, positives)
    assert {name: values.mean() for name, values in terms.items()} == pytest.approx(expected)
    for row in range(12):
        moved = by_scikit_learn(split, positives, 1 + 1e-6 * (np.arange(len(split)) == row))
        for name, values in terms.items():
            slope = (moved[name] - expected[name]) / 1e-6 * len(split)
            assert values[row] - values.mean() == pytest.approx(slope, abs=1e-4), name


def test_a_class_without_examples_is_left_out():
    assert "recall_c" not in class_terms(outputs((0.5, 0.5, 0)), "abc")
    assert class_terms(outputs((1, 0)), "ab") == {}


def test_only_imbalanced_classes_reach_the_headline():
    assert headline_class_metrics("ab", (60, 40)) == []
    recalls = headline_class_metrics("abcdef", (90, 5, 50, 7, 60, 70))[3:]
    assert recalls == ["recall_b", "recall_d", "recall_c", "recall_e", "precision_b"]
