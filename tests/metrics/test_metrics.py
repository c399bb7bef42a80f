"""The metrics of classification, against scikit-learn, SciPy and worked examples."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, rel_entr, softmax
from scipy.stats import spearmanr
from sklearn import metrics as oracle

from uqbench.core.roles import Role
from uqbench.metrics import calibration, conformal
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.ranking import abstention_metrics, ood_metrics, rank_correlation
from uqbench.metrics.sanity_checks import find_warnings
from uqbench.metrics.scoring import headline, score_run
from uqbench.metrics.settings import DeclaredScores, MetricSettings
from uqbench.system.errors import UserError

pytestmark = pytest.mark.quick
SETTINGS = MetricSettings(bins=15, alpha=0.1, risk=0.01, false_alarm_rate=0.05)
tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=40).map(
    lambda v: np.array(v, float)
)
seeds = st.integers(0, 2**16)


def split(count=200, seed=0, offset=0.0, sharpness=3.0, soft=False):
    random = np.random.default_rng(seed)
    log_probs = log_softmax(3 * random.normal(size=(count, 3)), axis=1)
    labels = (log_probs * sharpness + random.gumbel(size=(count, 3))).argmax(1)
    truth = softmax(log_probs * sharpness, axis=1) if soft else None
    return ClassificationOutputs(
        Role.TEST,
        log_probs,
        labels,
        np.arange(count),
        {"s": random.normal(size=count) + offset},
        truth,
    )


def with_roles(predictions):
    return {name: replace(split, role=Role.of(name)) for name, split in predictions.items()}


def scored(predictions, groups=None):
    return {
        row[:3]: row.value
        for row in score_run(with_roles(predictions), "test", SETTINGS, groups or {})
    }


@given(tied_scores, tied_scores)
def test_ood_metrics_match_scikit_learn(familiar, ood):
    scores, is_ood = np.r_[familiar, ood], np.r_[0 * familiar, 0 * ood + 1]

    def fpr95(positive, values):
        false, true, _ = oracle.roc_curve(positive, values, drop_intermediate=False)
        return false[np.argmax(true >= 0.95)]

    assert ood_metrics(familiar, ood) == pytest.approx(
        {
            "auroc": oracle.roc_auc_score(is_ood, scores),
            "aupr_in": oracle.average_precision_score(1 - is_ood, -scores),
            "aupr_out": oracle.average_precision_score(is_ood, scores),
            "fpr95_id_positive": fpr95(1 - is_ood, -scores),
            "fpr95_ood_positive": fpr95(is_ood, scores),
        }
    )


@given(tied_scores, tied_scores, seeds)
def test_ranking_metrics_ignore_row_order_and_monotone_rescaling(familiar, ood, seed):
    random = np.random.default_rng(seed)
    correct, order = random.random(len(familiar)) < 0.7, random.permutation(len(familiar))
    for rescale in (np.exp, lambda s: 1e-6 * s - 5000):
        moved = rescale(familiar[order])
        assert ood_metrics(moved, rescale(random.permutation(ood))) == ood_metrics(familiar, ood)
        assert abstention_metrics(moved, correct[order], 0.2) == abstention_metrics(
            familiar, correct, 0.2
        )


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (-5100, 1), (0, 1e-6), (0, 1e6)])
def test_separated_scores_are_perfect_at_any_scale(shift, scale):
    familiar, ood = scale * (np.array([[98.0, 99], [100, 101]]) + shift)
    assert ood_metrics(familiar, ood)["auroc"] == 1


def test_a_constant_score_is_at_chance():
    result = ood_metrics(np.zeros(90), np.zeros(10))
    assert [result[name] for name in ("auroc", "aupr_out", "aupr_in")] == pytest.approx(
        [0.5, 0.1, 0.9]
    )


def test_the_two_false_positive_rates_differ():
    result = ood_metrics(np.arange(100.0), np.array([-1.0] * 2 + [200.0] * 18))
    assert (result["fpr95_ood_positive"], result["fpr95_id_positive"]) == (1.0, 0.1)


def test_abstention_by_hand():
    result = abstention_metrics(np.arange(4.0), np.array([True, False, True, True]), risk=0.3)
    aurc = (0 + 1 / 2 + 1 / 3 + 1 / 4) / 4
    assert result == pytest.approx(
        {
            "aurc": aurc,
            "eaurc": aurc - 1 / 16,
            "augrc": 5 / 32,
            "coverage_at_risk": 1,
            "error_auroc": 1 / 3,
        }
    )
    tied = abstention_metrics(
        np.array([0.0, 1, 1, 1]), np.array([True, True, True, False]), risk=0.2
    )
    assert tied["coverage_at_risk"] == 0.25  # no threshold keeps only a part of the tie


@given(tied_scores, seeds)
def test_augrc_follows_from_the_error_auroc(scores, seed):
    correct = np.random.default_rng(seed).random(len(scores)) < 0.6
    result, risk = abstention_metrics(scores, correct, 0.1), 1 - correct.mean()
    expected = (1 - result.get("error_auroc", 0)) * risk * (1 - risk) + risk**2 / 2
    assert result["augrc"] == pytest.approx(expected)


def test_bins_are_closed_on_the_right():
    assert calibration.ece(np.array([0.95, 1.0]), np.array([True, False]), 10) == pytest.approx(
        0.475
    )
    assert calibration.ece(np.array([0.5, 0.55]), np.array([True, False]), 10) == pytest.approx(
        0.525
    )


def test_adaptive_bins_hold_equal_counts_and_keep_ties_together():
    confidence, correct = np.array([0.91, 0.92, 0.93, 0.94]), np.array([True, True, False, True])
    assert calibration.adaptive_ece(confidence, correct, 2) == pytest.approx((0.085 + 0.435) / 2)
    assert calibration.adaptive_ece(np.full(4, 0.75), correct, 2) == 0


def test_proper_scores_and_known_truth_match_their_oracles():
    test = split(soft=True)
    rows = scored({"test": test})
    assert rows["test", "", "nll"] == pytest.approx(oracle.log_loss(test.labels, test.probs))
    assert rows["test", "", "brier"] == pytest.approx(
        oracle.brier_score_loss(test.labels, test.probs)
    )
    assert rows["test", "", "kl_from_truth"] == pytest.approx(
        rel_entr(test.soft_labels, test.probs).sum(1).mean()
    )
    tied = np.round(test.scores["s"])
    assert rank_correlation(tied, test.confidence) == pytest.approx(
        spearmanr(tied, test.confidence)[0]
    )


def test_ambiguous_inputs_are_compared_with_ood_ones_alone():
    truth = np.array([[1, 0], [1, 0], [0.5, 0.5], [0.6, 0.4]])
    familiar = ClassificationOutputs(
        Role.TEST,
        np.log(np.full((4, 2), 0.5)),
        np.zeros(4, int),
        np.arange(4),
        {"s": np.array([0.0, 0, 1, 3])},
        truth,
    )
    ood = ClassificationOutputs(
        Role.OOD, familiar.log_probs[:1], np.array([-1]), np.arange(1), {"s": np.array([2.0])}
    )
    rows = scored({"test": familiar, "ood_x": ood})
    assert (rows["ood_x", "s", "auroc"], rows["ood_x", "s", "auroc_vs_ambiguous"]) == (0.75, 0.5)


def test_a_group_is_the_mean_of_its_sets():
    predictions = {
        "test": split(),
        "ood_a": split(seed=1, offset=1),
        "ood_b": split(seed=2, offset=3),
    }
    summary = headline(
        score_run(with_roles(predictions), "test", SETTINGS, {"far": ("a", "b")}),
        "test",
        DeclaredScores("s", "s"),
    )
    assert summary["auroc_far"] == pytest.approx((summary["auroc_a"] + summary["auroc_b"]) / 2)


def test_an_empty_ood_set_is_an_error_that_names_it():
    with pytest.raises(UserError, match="ood_nothing"):
        scored({"test": split(), "ood_nothing": split(0)})


def test_the_conformal_quantile_is_the_finite_sample_one():
    assert conformal.conformal_quantile(np.arange(1.0, 20), 0.1) == 18
    assert conformal.conformal_quantile(np.arange(1.0, 20), 0.85) == 3
    assert conformal.conformal_quantile(np.arange(1.0, 9), 0.1) == math.inf


def test_set_metrics_by_hand():
    sets = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1, 1], [0, 0, 1]], bool)
    assert conformal.set_metrics(sets, np.array([0, 0, 2, 2, 2])) == pytest.approx(
        {"coverage": 4 / 5, "worst_class_coverage": 2 / 3, "set_size": 7 / 5}
    )


def test_aps_scores_by_hand():
    scores = conformal.aps_scores(np.array([[0.2, 0.5, 0.3]]), np.array([0.5]))
    np.testing.assert_allclose(scores, [[0.9, 0.25, 0.65]])


@pytest.mark.parametrize("kind", ["lac", "aps"])
def test_conformal_coverage_lies_within_its_bounds(kind):
    """The model is miscalibrated, and 24 calibration examples make a plain quantile under-cover."""
    draws = [
        scored({"cal": split(24, 2 * i), "test": split(100, 2 * i + 1)})[
            "test", "", f"{kind}_coverage"
        ]
        for i in range(400)
    ]
    margin = 3 * np.std(draws) / 20
    assert 0.9 - margin <= np.mean(draws) <= 0.9 + 1 / 25 + margin


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, []),
        ({"ood_x": split(seed=1, offset=-1)}, ["inverted_ood_score"]),
        ({"ood_x": split(seed=1, offset=1e20)}, ["tied_ood_scores"]),
        ({"cal": split(8)}, ["small_calibration"]),
        ({"test": split(sharpness=0.3)}, ["low_coverage"]),
    ],
)
def test_each_fault_gets_one_warning(changes, codes):
    sound = {"test": split(), "cal": split(), "ood_x": split(seed=1, offset=2)}
    predictions = with_roles(sound | changes)
    rows = score_run(predictions, "test", SETTINGS, {})
    warnings = find_warnings(predictions, rows, "test", DeclaredScores("s", "s"), SETTINGS)
    assert [notice.code for notice in warnings] == codes
