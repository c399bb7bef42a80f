import numpy as np
import pytest

import uqbench
from tests.support import QUICK, only_run, task
from uqbench.core.roles import Role
from uqbench.metrics.diagnosis import diagnose, diagnose_scores
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.settings import Declared

TASK = task(counts=(50, 50))
LABELS = np.arange(400) % 2


def outputs(accuracy, confidence, **scores):
    predicted = np.where(np.arange(400) < 400 * accuracy, LABELS, 1 - LABELS)
    probs = np.where(np.eye(2, dtype=bool)[predicted], confidence, 1 - confidence)
    return SplitOutputs(Role.VAL, np.log(probs), LABELS, np.arange(400), scores)


@pytest.mark.parametrize(
    ("accuracy", "confidence", "losses", "wanted"),
    [
        (0.8, 0.8, [0.7, 0.6, 0.5, 0.5], []),
        (0.8, 0.8, [0.7, 0.5, 0.9, 1.4], []),  # the final model is sound
        (0.8, 0.95, [0.7, 0.4, 0.5, 0.64], ["lowest after epoch 2"]),
        (0.8, 0.999, [0.7, 0.5, 0.9, 1.4], ["overfits", "follows from the overfitting"]),
        (0.55, 0.51, [1.0, 0.9, 0.8, 0.69], ["raise trainer.epochs"]),
        (0.8, 0.999, [1.4, 1.4, 1.4, 1.4], ["method=temperature"]),
        (0.8, 0.9999, [9, 7, 5, 3], ["confidence is at fault"]),  # and not the epochs
        (0.5, 0.55, [0.7, 0.7, 0.7, 0.7], ["More training would not help"]),
    ],
)
def test_the_advice_fits_the_case(accuracy, confidence, losses, wanted):
    history = [{"phase": "train", "val_nll": loss} for loss in losses]
    found = list(map(str, diagnose({"val": outputs(accuracy, confidence)}, "val", history, TASK)))
    assert len(found) == len(wanted), found
    assert all(words in message for words, message in zip(wanted, found, strict=True))
    assert sum("raise trainer.epochs" in message for message in found) == (losses[0] == 1)


def test_a_test_set_unlike_the_training_data_is_named():
    predictions = {"val": outputs(0.9, 0.9), "test": outputs(0.5, 0.9)}
    (found,) = diagnose(predictions, "test", [], TASK)
    assert "differ from the training data" in str(found)


def test_training_that_was_stopped_early_or_never_ran_is_not_blamed(cli, capsys):
    history = [{"phase": "train", "val_nll": loss} for loss in (0.7, 0.4, 0.5, 0.64)]
    assert not list(diagnose({"val": outputs(0.8, 0.95)}, "val", history, TASK, True))
    noise = np.random.default_rng(0).normal(size=(400, 20))
    uqbench.run("method=logistic", "method.c=1", *QUICK, data=noise, label=LABELS)
    warned = capsys.readouterr().err
    assert "class shares" in warned
    assert "trainer" not in warned


def test_a_score_is_doubted_only_if_entropy_is_clearly_better():
    random, errors = np.random.default_rng(0), np.arange(400) >= 320

    def scores(shift):
        sharp = shift + random.normal(size=400)
        return {
            "entropy": sharp,
            "twin": sharp + 0.1 * random.normal(size=400),
            "blind": random.normal(size=400),
        }

    val, far = outputs(0.8, 0.8, **scores(2 * errors)), {"far": outputs(0, 0.8, **scores(2))}
    assert not list(diagnose_scores(val, far, Declared("twin", "twin")))
    about_ood, about_errors = diagnose_scores(val, far, Declared("blind", "blind"))
    assert "method.ood_score=entropy" in str(about_ood)
    assert "method.error_score=entropy" in str(about_errors)


def test_overfitting_is_named_and_its_advice_helps(cli, capsys):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 10))
    given = {"data": x, "label": x[:, 0] + random.normal(size=500) > 0}
    common = ("method=softmax", "figures=false", "backbone.width=64")
    overfit = uqbench.run(*common, "trainer=default", "backbone.input_dropout=0", **given)
    assert "trainer=early_stopping" in capsys.readouterr().err
    mended = uqbench.run(*common, **given)
    assert not capsys.readouterr().err
    assert mended.table["nll"][0] < 0.6 < np.log(2) < overfit.table["nll"][0]


@pytest.mark.parametrize("evaluate", ["val", "test"])
def test_a_weak_ood_score_is_named_from_validation_data_alone(cli, evaluate):
    weak = (
        "method=mahalanobis",
        "method.normalise=false",
        "method.shrinkage=1",
        "trainer.epochs=20",
    )
    warned = cli(*weak, *QUICK[1:], f"evaluate={evaluate}", "backbone.width=32").err
    (line,) = (line for line in warned.splitlines() if "worse than plain entropy" in line)
    cli(*weak, *QUICK[1:], "evaluate=val", "backbone.width=32")
    assert f"AUROC {only_run().record().metrics['auroc_holdout']:.3f} against" in line
