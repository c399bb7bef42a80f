from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from uqbench.core.roles import Role
from uqbench.metrics import label_errors
from uqbench.metrics.outputs import outputs_from_arrays, take_rows

N = 3000


def noisy_classes(share, separation, n_wrong_classes=4):
    """Return predictions out of fold for Gaussian classes, of whose labels a share was changed."""
    random = np.random.default_rng(0)
    labels = random.integers(5, size=N)
    inputs = random.normal(separation * np.eye(5)[labels])
    n_wrong = round(share * N)
    labels[:n_wrong] = (labels[:n_wrong] + random.integers(1, 1 + n_wrong_classes, n_wrong)) % 5
    log_probs = cross_val_predict(LogisticRegression(), inputs, labels, method="predict_log_proba")
    arrays = {"log_probs": log_probs, "labels": labels, "ids": np.arange(N)}
    return outputs_from_arrays(Role.CAL, arrays)


def noisy_targets(share):
    random = np.random.default_rng(0)
    mean = random.normal(0, 10, N)
    targets = random.normal(mean, 0.5)
    targets[: round(share * N)] = random.normal(0, 10, round(share * N))
    spread = np.full(N, (targets - mean).std())
    arrays = {"mean": mean, "means": mean[:, None], "scales": spread[:, None]}
    arrays |= {"score_spread": spread, "labels": targets, "ids": np.arange(N)}
    return outputs_from_arrays(Role.CAL, arrays)


@pytest.mark.parametrize("share", [0.02, 0.05, 0.2])
@pytest.mark.parametrize("noisy", [lambda share: noisy_classes(share, 3), noisy_targets])
def test_the_estimate_finds_the_number_of_changed_labels(noisy, share):
    likeliest, low, high = label_errors.estimate_wrong_labels(noisy(share))
    assert likeliest == pytest.approx(share * N, rel=0.25)
    assert low < likeliest < high < 2 * share * N


def test_the_estimate_finds_labels_that_always_go_to_the_same_wrong_class():
    outputs = noisy_classes(0.08, separation=4, n_wrong_classes=1)
    assert label_errors.estimate_wrong_labels(outputs).likeliest == pytest.approx(
        0.08 * N, rel=0.25
    )


def test_one_large_group_that_fools_the_model_is_no_crowd_of_wrong_labels():
    outputs = noisy_classes(0.03, separation=5)
    grouped = replace(outputs, groups=np.arange(N).clip(min=0.03 * N - 1))
    others = noisy_classes(0, separation=5)
    assert label_errors.estimate_wrong_labels(outputs, others).low > 60
    assert label_errors.estimate_wrong_labels(grouped, others).likeliest < 5


def test_copies_of_each_example_make_the_share_no_surer():
    outputs, rows = noisy_classes(0.05, 3), np.arange(N).repeat(3)
    once = label_errors.estimate_wrong_labels(outputs)
    thrice = label_errors.estimate_wrong_labels(replace(take_rows(outputs, rows), groups=rows))
    assert thrice.high - thrice.low == pytest.approx(3 * (once.high - once.low), rel=0.2)


def test_groups_that_do_not_matter_leave_the_estimate_as_sure():
    outputs = noisy_classes(0.05, 3)
    grouped = replace(outputs, groups=np.arange(N) % 30)
    assert label_errors.estimate_wrong_labels(grouped) == pytest.approx(
        label_errors.estimate_wrong_labels(outputs), rel=0.1
    )


def test_neighbours_weigh_in_by_the_root_of_their_mean_opinion():
    probs = np.array([[0.5, 0.5], [0.9, 0.1], [0.3, 0.7]])
    arrays = {"log_probs": np.log(probs), "labels": np.zeros(3, int), "ids": np.arange(3)}
    outputs = outputs_from_arrays(Role.CAL, arrays)
    steadied = label_errors.with_neighbours(outputs, np.array([[1, 2], [0, 2], [0, 1]]))
    np.testing.assert_allclose(steadied.probs[0], [2 / 3, 1 / 3])  # the root of 0.8 / 0.2 is 2


def test_a_model_that_is_only_unsure_blames_no_label():
    outputs = noisy_classes(0, separation=1.7)
    assert outputs.losses.mean() > 0.25
    likeliest, low, _ = label_errors.estimate_wrong_labels(outputs)
    assert low == 0
    assert likeliest < 30
    assert label_errors.estimate_wrong_labels(noisy_targets(0)).likeliest == 0


def test_suspicion_has_its_closed_forms():
    classes, targets = noisy_classes(0.05, 3), noisy_targets(0.05)
    of_labels = classes.probs[np.arange(N), classes.labels]
    np.testing.assert_allclose(label_errors.suspicion(classes), 1 - of_labels, atol=1e-12)
    tails = 2 * norm.sf(abs(targets.labels - targets.mean) / targets.scores["spread"])
    np.testing.assert_allclose(label_errors.suspicion(targets), 1 - tails, atol=1e-9)
