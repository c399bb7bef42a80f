"""The warnings on a poor fit or a weak score, and whether their advice fits the case."""

import numpy as np
import pytest

from tests.support import codes, notices, task
from uqbench.core.roles import Role
from uqbench.metrics.diagnosis import diagnose, diagnose_scores
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.settings import DeclaredScores

TASK = task(counts=(50, 50))
LABELS = np.arange(400) % 2


def outputs(accuracy, confidence, **scores):
    predicted = np.where(np.arange(400) < 400 * accuracy, LABELS, 1 - LABELS)
    probs = np.where(np.eye(2, dtype=bool)[predicted], confidence, 1 - confidence)
    return ClassificationOutputs(Role.VAL, np.log(probs), LABELS, np.arange(400), scores)


def diagnosis(accuracy, confidence, val_curve, **options):
    history = [{"phase": "train", "val_nll": nll} for nll in val_curve]
    return list(diagnose({"val": outputs(accuracy, confidence)}, "val", history, TASK, **options))


def causes(warnings):
    return [(notice.code, notice.fields.get("cause")) for notice in warnings]


@pytest.mark.parametrize(
    "val_curve",
    [[0.7, 0.6, 0.5, 0.5], [0.7, 0.5, 0.9, 1.4]],
    ids=["it converged", "a temperature mended it"],
)
def test_a_sound_final_model_gets_no_warning(val_curve):
    assert diagnosis(0.8, 0.8, val_curve) == []


def test_overfitting_names_the_best_epoch_unless_that_was_kept():
    val_curve = [0.7, 0.4, 0.5, 0.64]
    (notice,) = diagnosis(0.8, 0.95, val_curve)
    assert (notice.code, notice.fields["best_epoch"]) == ("overfitting", 2)
    assert diagnosis(0.8, 0.95, val_curve, keeps_best=True) == []


def test_a_poor_nll_is_put_down_to_overfitting_where_there_is_some():
    warnings = diagnosis(0.8, 0.999, [0.7, 0.5, 0.9, 1.4])
    assert causes(warnings) == [("overfitting", None), ("poor_nll", "overfitting")]


@pytest.mark.parametrize(
    ("accuracy", "confidence", "val_curve", "options", "cause"),
    [
        (0.55, 0.51, [1.0, 0.9, 0.8, 0.69], {}, "too_few_epochs"),
        (0.55, 0.51, [1.0, 0.9, 0.8, 0.69], {"keeps_best": True}, "too_few_steps"),
        (0.55, 0.51, [1.0, 0.9, 0.8, 0.69], {"suspect": "data"}, "too_few_epochs"),
        (0.8, 0.999, [1.4, 1.4, 1.4, 1.4], {}, "confidence"),
        (0.8, 0.9999, [9, 7, 5, 3], {}, "confidence"),  # though it was still improving
        (0.5, 0.55, [0.7, 0.7, 0.7, 0.7], {}, "converged"),
        (0.5, 0.55, [0.7, 0.7, 0.7, 0.7], {"suspect": "data"}, "data"),
        (0.5, 0.55, [], {"suspect": "inputs"}, "wrong_inputs"),
        (0.5, 0.55, [], {}, "no_signal"),
    ],
)
def test_a_poor_nll_is_put_down_to_its_cause(accuracy, confidence, val_curve, options, cause):
    (notice,) = diagnosis(accuracy, confidence, val_curve, **options)
    assert causes([notice]) == [("poor_nll", cause)]
    assert f"{notice.fields['nll']:.3f}" in str(notice)


def test_a_test_set_unlike_the_training_data_is_named():
    predictions = {"val": outputs(0.9, 0.9), "test": outputs(0.5, 0.9)}
    assert causes(diagnose(predictions, "test", [], TASK)) == [("poor_nll", "shift")]


def test_a_method_without_a_network_gets_no_advice_on_training(evaluated):
    noise = np.random.default_rng(0).normal(size=(400, 20))
    result = evaluated("method=logistic", "method.c=1", "trainer=smoke", data=noise, label=LABELS)
    assert causes(result.warnings) == [("poor_nll", "no_signal")]


def test_a_score_gets_a_warning_only_if_entropy_is_clearly_better():
    random = np.random.default_rng(0)

    def scores(shift):
        entropy = shift + random.normal(size=400)
        twin = entropy + 0.1 * random.normal(size=400)
        return {"entropy": entropy, "twin": twin, "blind": random.normal(size=400)}

    is_error = np.arange(400) >= 320
    val = outputs(0.8, 0.8, **scores(2 * is_error))
    ood = {"far": outputs(0, 0.8, **scores(2))}
    assert not list(diagnose_scores(val, ood, DeclaredScores("twin", "twin")))
    warnings = list(diagnose_scores(val, ood, DeclaredScores("blind", "blind")))
    assert [notice.code for notice in warnings] == ["weak_ood_score", "weak_error_score"]
    assert [notice.fields["score"] for notice in warnings] == ["blind", "blind"]


def test_overfitting_is_named_and_early_stopping_mends_it(evaluated):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 10))
    data = {"data": x, "label": x[:, 0] + random.normal(size=500) > 0}
    network = ("method=softmax", "backbone.width=64")
    overfit = evaluated(*network, "trainer=default", "backbone.input_dropout=0", **data)
    mended = evaluated(*network, **data)
    assert "overfitting" in codes(overfit)
    assert codes(mended) == []
    assert mended.metrics["nll"] < 0.6 < np.log(2) < overfit.metrics["nll"]


def test_a_weak_ood_score_is_named_from_validation_data_alone(evaluated):
    weak = ("method=mahalanobis", "method.normalise=false", "method.shrinkage=1")
    weak += ("trainer.epochs=20", "backbone.width=32")
    on_val, on_test = evaluated(*weak, "evaluate=val"), evaluated(*weak, "evaluate=test")
    for result in (on_val, on_test):
        (notice,) = notices(result, "weak_ood_score")
        assert notice.fields["auroc"] == pytest.approx(on_val.metrics["auroc_holdout"], abs=5e-4)
