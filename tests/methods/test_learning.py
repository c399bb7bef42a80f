"""What every method must achieve through the command, and the doubts that methods raise."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.datasets import load_digits

from tests.support import ON_VECTORS, QUICK, only_run, options, runs

SMALL = ("figures=false", "backbone.width=64")


@pytest.mark.parametrize("method", options("method"))
def test_a_method_learns_and_its_declared_score_rises_on_unseen_classes(cli, method):
    data = ()
    if method in ON_VECTORS:
        digits = load_digits()
        np.savez("digits.npz", x=digits.data, y=digits.target)
        data = ("dataset=arrays", "dataset.path=digits.npz", "dataset.holdout=[8,9]")
    cli(f"method={method}", "evaluate=val", *data, *SMALL)
    metrics = only_run().record().metrics
    assert metrics["accuracy"] > 0.9
    assert metrics["nll"] < 0.5 * np.log(8)
    assert metrics["auroc_holdout"] > 0.7
    assert metrics["error_auroc"] > 0.7


@pytest.mark.parametrize("method", ["temperature", "ddu method.temperature=true"])
def test_the_temperature_is_the_best_one_for_the_validation_split(cli, method):
    cli(*f"method={method}".split(), *SMALL)
    val = only_run().predictions("val")

    def nll(further):
        return -log_softmax(val.log_probs / further, axis=1)[np.arange(len(val)), val.labels].mean()

    assert minimize_scalar(nll, bounds=(0.1, 10)).x == pytest.approx(1, abs=0.01)
    assert only_run().record().fitted["temperature"] != pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("doubtful", "sound", "words"),
    [
        ("method=ddu method.jitter=0.1", "method=ddu", "The jitter is 0.1"),
        ("method=swag method.lr=1e-7", "method=swag", "snapshots differ by only"),
        (
            "method=temperature dataset=two_moons dataset.val=2",
            "method=temperature trainer.epochs=20 trainer.max_steps=null",
            "edge of its range [0.05, 20]",
        ),
    ],
)
def test_a_method_warns_only_when_in_doubt(cli, doubtful, sound, words):
    assert words in cli(*QUICK, *doubtful.split()).err
    assert words not in cli(*QUICK, *sound.split()).err
    warned = [any(words in text for text in run.record().warnings) for run in runs()]
    assert sorted(warned) == [False, True]
