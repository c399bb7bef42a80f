"""DDU as a whole, against SciPy. tests/maths has the Gaussians and the spectral bound alone."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, logsumexp
from scipy.stats import multivariate_normal
from torch import nn

from tests.support import codes, experiment, notices, task
from uqbench.core.method import Blueprint
from uqbench.core.regression import quantile_bins
from uqbench.maths.gaussians import ClassGaussians, MinimumLength, UnitLength
from uqbench.posthoc.density import Density

pytestmark = pytest.mark.quick

SMALL = ("method=ddu", "trainer=smoke", "backbone.width=6", "dataset.train=150", "dataset.test=20")
MOONS = (*SMALL, "dataset=two_moons", "dataset.val=40", "dataset.cal=0", "dataset.far=20")
SINE = (*SMALL, "dataset=sine", "dataset.val=40", "dataset.cal=0", "dataset.far=20")


@torch.no_grad()
def features(fitted, split):
    inputs = fitted.model.scaling(torch.tensor(fitted.inputs(split)))
    return fitted.model.predictor.network.encoder(inputs)


@pytest.mark.parametrize("data", [MOONS, SINE], ids=["classes", "number"])
def test_the_score_is_minus_the_log_density_of_a_gaussian_for_each_class_or_range(fit, data):
    fitted = fit(*data, "method.shrinkage=0", "method.jitter=0.001")
    train, test = (features(fitted, split).double().numpy() for split in ("train", "test"))
    groups = fitted.job.data().splits["train"].labels
    if data is SINE:
        groups = np.searchsorted(np.quantile(groups, [1 / 3, 2 / 3]), groups)
    jitter = fitted.log.fitted["jitter"] * np.eye(train.shape[1])
    log_joints = [
        multivariate_normal(rows.mean(0), np.cov(rows.T) + jitter).logpdf(test)
        + np.log(len(rows) / len(train))
        for rows in (train[groups == group] for group in np.unique(groups))
    ]
    score = fitted.outputs["test"].scores["neg_log_density"]
    np.testing.assert_allclose(score, -logsumexp(log_joints, axis=0), rtol=1e-3, atol=1e-3)
    assert codes(fitted.log) == []


@pytest.mark.parametrize(("count", "bins"), [(99, 1), (100, 2), (1000, 5)])
def test_ranges_of_the_target_are_ordered_and_equally_full(count, bins):
    targets = torch.randperm(count, generator=torch.Generator().manual_seed(0)).float()
    assert quantile_bins(targets).tolist() == (targets.long() * bins // count).tolist()


@torch.no_grad()
def test_the_probabilities_are_the_tempered_softmax_of_the_head(fit):
    fitted = fit(*MOONS, "method.temperature=true")
    logits = fitted.model.predictor.network.head(features(fitted, "test")).numpy()
    temperature = fitted.log.fitted["temperature"]
    assert temperature != pytest.approx(1, abs=0.02)
    expected = log_softmax(logits / temperature, axis=1)
    np.testing.assert_allclose(fitted.outputs["test"].log_probs, expected, atol=1e-5)


@pytest.mark.parametrize(("coefficient", "is_bounded"), [(0.1, True), ("null", False)])
def test_the_encoder_is_trained_under_the_bound(fit, coefficient, is_bounded):
    fitted = fit(*MOONS, f"method.coefficient={coefficient}")
    modules = fitted.model.predictor.network.encoder.modules()
    norms = [
        torch.linalg.norm(layer.weight, 2) for layer in modules if isinstance(layer, nn.Linear)
    ]
    assert (max(norms) < 0.11) == is_bounded
    assert fitted.log.fitted["spectral_bound_active"] == is_bounded


def test_a_jitter_that_shapes_the_score_is_warned_of(fit):
    (notice,) = notices(fit(*MOONS, "method.jitter=0.1").log)
    assert (notice.code, notice.fields) == ("large_jitter", {"jitter": 0.1})


@pytest.mark.parametrize(
    ("normalise", "input_shape", "expected"),
    [
        ("faint", (1, 4, 4), MinimumLength),
        ("faint", (4,), nn.Identity),
        ("auto", (1, 4, 4), UnitLength),
        ("auto", (4,), nn.Identity),
        (True, (4,), UnitLength),
        (False, (1, 4, 4), nn.Identity),
    ],
)
def test_by_default_only_the_features_of_images_are_rescaled(normalise, input_shape, expected):
    blueprint = Blueprint(task(input_shape), experiment().backbone, n_val=0)
    density = Density(name="density", jitter=0, normalise=normalise).build(blueprint, None)
    assert type(density.scale) is expected


def test_the_density_is_the_same_in_the_form_that_is_exported(monkeypatch):
    features = torch.randn(30, 3, generator=torch.Generator().manual_seed(0)) + 2
    density = ClassGaussians()
    density.fit(features, torch.arange(30) % 2)
    expected = density(features)
    monkeypatch.setattr("uqbench.maths.gaussians.is_exporting", lambda: True)
    torch.testing.assert_close(density(features), expected)
