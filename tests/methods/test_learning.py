"""What every method must achieve through the command, and the doubts that methods raise."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import norm
from sklearn.datasets import load_digits, load_wine

from tests.support import ON_VECTORS, QUICK, only_run, options, runs

SMALL = ("figures=false", "backbone.width=64")


@pytest.mark.parametrize("method", options("method"))
def test_a_method_learns_and_its_declared_score_rises_on_unseen_classes(cli, method):
    data = ()
    if method in ON_VECTORS:
        digits = load_digits()
        np.savez("digits.npz", x=digits.data, y=digits.target)
        data = ("dataset=arrays", "dataset.path=digits.npz", "dataset.holdout=[8,9]")
    if method == "laplace":  # its variance misses inputs that lie between the classes
        data = ("method.ood_score=entropy",)
    cli(f"method={method}", "evaluate=val", *data, *SMALL)
    metrics = only_run().record().metrics
    assert metrics["accuracy"] > 0.9
    assert metrics["nll"] < 0.5 * np.log(8)
    assert metrics["auroc_holdout"] > 0.7
    assert metrics["error_auroc"] > 0.7


@pytest.mark.parametrize("method", ["temperature", "ddu method.temperature=true"])
def test_the_temperature_is_the_best_one_for_the_validation_split(cli, method):
    cli(*f"method={method}".split(), *SMALL)
    val, fitted = only_run().predictions("val"), only_run().record().fitted["temperature"]

    def loss(temperature):
        log_probs = log_softmax(val.log_probs * fitted / temperature, axis=1)
        prior = norm.logpdf(np.log(temperature) / (0.25 if temperature < 1 else 1))
        return -log_probs[np.arange(len(val)), val.labels].sum() - prior

    assert minimize_scalar(loss, bounds=(0.1, 10)).x == pytest.approx(fitted, abs=0.01)
    assert fitted != pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("method", ["temperature", "ddu method.temperature=true"])
def test_a_small_split_without_errors_leaves_the_network_nearly_as_it_is(cli, method):
    np.savez("wine.npz", **dict(zip("xy", load_wine(return_X_y=True), strict=True)))
    words = ("dataset=arrays", "dataset.path=wine.npz", "dataset.split_seed=0,1,2", *SMALL)
    cli("-m", *f"method={method}".split(), *words, "workers=1")
    assert any(run.predictions("val").correct.all() for run in runs())
    for run in runs():
        test, temperature = run.predictions("test"), run.record().fitted["temperature"]
        plain = -log_softmax(test.log_probs * temperature, 1)[np.arange(len(test)), test.labels]
        assert run.record().metrics["nll"] < plain.mean() + 0.03


@pytest.mark.parametrize(
    ("doubtful", "sound", "words"),
    [
        ("method=ddu method.jitter=0.1", "method=ddu", "The jitter is 0.1"),
        ("method=swag method.lr=1e-7", "method=swag", "snapshots differ by only"),
    ],
)
def test_a_method_warns_only_when_in_doubt(cli, doubtful, sound, words):
    assert words in cli(*QUICK, *doubtful.split()).err
    assert words not in cli(*QUICK, *sound.split()).err
    warned = [any(words in text for text in run.record().warnings) for run in runs()]
    assert sorted(warned) == [False, True]
