"""What every method must achieve, and how the temperature is fitted."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import norm
from sklearn.datasets import load_digits, load_wine

from tests.support import ON_FOLDS, ON_VECTORS, codes, fewer, options

SMALL = ("figures=false", "backbone.width=64")
BRIEF = ("trainer.epochs=24", "trainer.batch_size=128", "trainer.lr=0.01")
CHEAPER = {
    "sngp": ("method.random_features=256",),
    "swag": ("method.epochs=3", "method.samples=5"),
    "ivon": ("method.samples=5",),
    "dropout": ("method.samples=5",),
    "ensemble": ("method.members=2",),
    "gp": ("method.steps=5", "method.inducing=300"),
    "table_network": ("method.steps=150",),
    "boosting": ("method.rounds=30",),
    "forest": ("method.trees=30",),
}
TEMPERED = ("temperature", "ddu method.temperature=true", "softmax calibrator=temperature")


def fitted_temperature(fitted):
    return fitted.log.fitted.get("temperature") or fitted.log.fitted["calibrator.temperature"]


@pytest.mark.parametrize("method", options("method"))
def test_a_method_learns_and_its_declared_score_rises_on_unseen_classes(fit, method, tmp_path):
    data = ()
    if method in ON_VECTORS:
        digits = load_digits()
        np.savez(file := tmp_path / "digits.npz", x=digits.data, y=digits.target)
        data = ("dataset=arrays", f"dataset.path={file}", "dataset.holdout=[8,9]")
    # Laplace's variance misses inputs that lie between the classes, and so does a density whose
    # encoder was trained to raise it.
    if method in ("laplace", "natpn_paper"):
        data = ("method.ood_score=entropy",)
    schedule = () if method in ("ivon", "postnet") else BRIEF  # these two learn slowly
    words = (f"method={method}", "evaluate=val", *data, *SMALL, *schedule)
    if method in ON_FOLDS:
        words += tuple(fewer(*words))
    metrics = fit(*words, *CHEAPER.get(method, ())).metrics
    assert metrics["accuracy"] > 0.9
    assert metrics["nll"] < 0.5 * np.log(8)
    assert metrics["auroc_holdout"] > 0.7
    assert metrics["error_auroc"] > 0.7


@pytest.mark.parametrize("method", TEMPERED)
def test_the_temperature_is_the_best_one_for_the_validation_split(fit, method):
    fitted = fit(*f"method={method}".split(), "evaluate=val", *SMALL, *BRIEF)
    val, chosen = fitted.outputs["val"], fitted_temperature(fitted)

    def loss(temperature):
        log_probs = log_softmax(val.log_probs * chosen / temperature, axis=1)
        prior = norm.logpdf(np.log(temperature) / (0.25 if temperature < 1 else 1))
        return -log_probs[np.arange(len(val)), val.labels].sum() - prior

    assert minimize_scalar(loss, bounds=(0.1, 10)).x == pytest.approx(chosen, abs=0.01)
    assert chosen != pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("method", TEMPERED)
def test_a_small_split_without_errors_leaves_the_network_nearly_as_it_is(fit, method, tmp_path):
    inputs, labels = load_wine(return_X_y=True)
    np.savez(file := tmp_path / "wine.npz", x=inputs, y=labels)
    words = (*f"method={method}".split(), "dataset=arrays", f"dataset.path={file}", *SMALL)
    fits = [
        fit(*words, "trainer.epochs=40", "trainer.lr=0.01", f"dataset.split_seed={seed}")
        for seed in range(3)
    ]
    assert any(fitted.outputs["val"].correct.all() for fitted in fits)
    for fitted in fits:
        test = fitted.outputs["test"]
        plain = -log_softmax(test.log_probs * fitted_temperature(fitted), 1)
        assert fitted.metrics["nll"] < plain[np.arange(len(test)), test.labels].mean() + 0.03


def test_swag_warns_only_if_its_snapshots_hardly_differ(fit):
    words = ("method=swag", "trainer=smoke", "method.samples=2", *SMALL)
    assert codes(fit(*words, "method.lr=1e-7").log) == ["snapshots_alike"]
    assert codes(fit(*words).log) == []
