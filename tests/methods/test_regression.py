"""The maths of the methods for a numeric target, against other libraries and closed forms."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.functional import gaussian_nll_loss, softplus
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from tests.support import notices
from uqbench import Batch, Forecast, Network, Progress
from uqbench.core.data import Target, Task
from uqbench.core.likelihoods import Normal
from uqbench.core.priors import LastLayerPrior
from uqbench.core.regression import residual_variance
from uqbench.core.sampled_networks import flat_weights
from uqbench.methods.regression import evidential, laplace, quantile, sngp, vbll

pytestmark = pytest.mark.usefixtures("float64")
TASK = Task((3,), (), (), "vector", target=Target("y", 10.0, 2.0, 40))
STEP = Progress(0, 1, ends_epoch=False)


@pytest.fixture
def batch(float64):
    inputs = torch.randn(40, 3)
    return Batch(inputs, inputs.sum(1).sin() + 0.3 * torch.randn(40))


def network(stage=None):
    plain = Network(nn.Sequential(nn.Linear(3, 6), nn.Tanh()), nn.Linear(6, 1), 6)
    return stage.build(plain, TASK) if stage else plain


@pytest.mark.quick
def test_beta_nll_is_the_nll_at_0_and_gives_the_mean_a_squared_errors_gradient_at_1(batch):
    outputs = torch.randn(40, 2, requires_grad=True)
    variance = softplus(outputs[:, 1]) + 1e-6
    wanted = gaussian_nll_loss(outputs[:, 0], batch.labels, variance, full=True)
    assert_close(Normal(0).loss(outputs, batch.labels), wanted)
    assert_close(Normal(1).statistics(outputs, batch.labels, True)["nll"], wanted)
    Normal(1).loss(outputs, batch.labels).backward()
    assert_close(outputs.grad[:, 0], (outputs[:, 0] - batch.labels) / 40)


@pytest.mark.quick
def test_a_mixture_splits_its_variance_and_comes_in_the_targets_units():
    forecast = Forecast.from_gaussians(
        torch.tensor([[1e8 - 1, 1e8 + 1]]), torch.tensor([[1.0, 7.0]])
    )
    wanted = {"mean": 2e8 + 10, "score_aleatoric": 4, "score_epistemic": 2, "score_spread": 20**0.5}
    arrays = forecast.in_units_of(TASK).arrays()
    assert {name: arrays[name].item() for name in wanted} == pytest.approx(wanted, rel=1e-12)
    assert forecast.as_one_gaussian().parameters["scales"].item() == pytest.approx(5**0.5)
    again = Forecast.equal_mixture([forecast, forecast]).scores
    assert (again["aleatoric"].item(), again["epistemic"].item()) == pytest.approx((2, 1))


@pytest.mark.quick
def test_laplace_matches_laplace_torch(batch):
    from laplace import Laplace

    ours = laplace.LastLayer(model := network())
    ours.fit(model.encoder(batch.inputs).detach(), noise=0.2)
    ours.posterior.prior.fill_(3.0)
    oracle = Laplace(
        nn.Sequential(model.encoder, model.head), "regression", "last_layer", "full",
        sigma_noise=0.2**0.5, prior_precision=3.0,
    )  # fmt: skip
    oracle.fit(DataLoader(TensorDataset(batch.inputs, batch.labels[:, None]), 16))
    mean, variance = oracle(2 * batch.inputs)
    forecast = ours(2 * batch.inputs)
    assert_close(forecast.parameters["mean"], mean[:, 0])
    assert_close(forecast.scores["spread"] ** 2, variance[:, 0, 0] + 0.2)
    gain = oracle.log_marginal_likelihood(torch.tensor(0.5)) - oracle.log_marginal_likelihood(
        torch.tensor(9.0)
    )
    assert ours.log_evidence(0.5) - ours.log_evidence(9.0) == pytest.approx(gain.item())


def test_vbll_matches_its_authors_library(batch):
    from vbll import Regression

    prior = LastLayerPrior(scale=2.0, wishart_scale=0.3, dof=3.0)
    ours = vbll.BayesianHead(3, 40, vbll.BayesianStage(prior=prior, covariance="dense"))
    oracle = Regression(3, 1, 1 / 40, prior_scale=2.0, wishart_scale=0.3, dof=3.0)
    with torch.no_grad():
        for parameter in ours.parameters():
            parameter.normal_(std=0.2)
        oracle.W_mean[0], oracle.W_logdiag[0] = ours.means, ours.log_diagonal
        oracle.W_offdiag[0], oracle.noise_logdiag[:] = ours.lower, ours.log_noise / 2
    wanted, forecast = oracle(batch.inputs), ours.predict(batch.inputs)
    assert_close(ours.loss(*batch), wanted.train_loss_fn(batch.labels[:, None]))
    assert_close(forecast.parameters["mean"], wanted.predictive.mean[:, 0])
    assert_close(forecast.scores["spread"] ** 2, wanted.predictive.variance[:, 0])


def test_sngp_is_bayesian_linear_regression_on_its_features(batch):
    model = network(
        sngp.RandomFeatureMeanStage(coefficient=3, random_features=20, length_scale=1)
    ).eval()
    (ours := sngp.SNGPRegressor(model)).fit(
        model.encoder(batch.inputs).detach(), noise=0.3, ridge=2.0
    )
    seen, new = (model.head.expand(model.encoder(x)) for x in (batch.inputs, 3 * batch.inputs))
    kernel = seen @ seen.T / 2 + 0.3 * torch.eye(40)  # the Gaussian process's own form
    wanted = new @ new.T / 2 - new @ seen.T @ torch.linalg.solve(kernel, seen @ new.T) / 4
    assert_close(ours(3 * batch.inputs).scores["epistemic"] ** 2, wanted.diagonal())


def test_the_evidential_loss_is_a_student_t_nll_and_a_penalty(batch):
    model = network(stage := evidential.EvidenceStage(weight=0.3))
    outputs = model.head.linear(model.encoder(batch.inputs)).detach()
    gamma, (nu, alpha, beta) = (
        outputs[:, 0],
        (softplus(outputs[:, 1:]) + 1e-6 + torch.tensor([0, 1, 0])).T,
    )
    scale = (beta * (1 + nu) / (nu * alpha)).sqrt()
    nll = -stats.t.logpdf(batch.labels, 2 * alpha, gamma, scale).mean()
    penalty = ((batch.labels - gamma).abs() * (2 * nu + alpha)).mean().item()
    assert stage.loss(model, batch, STEP)[0].item() == pytest.approx(nll + 0.3 * penalty)
    assert stage.loss(model.eval(), batch, STEP)[0].item() == pytest.approx(nll)
    forecast = model.head.predict(model.encoder(batch.inputs))
    assert_close(forecast.parameters["scale"], scale)
    assert_close(forecast.parameters["dof"], 2 * alpha)
    assert_close(forecast.scores["epistemic"] ** 2, beta / (nu * (alpha - 1)))


def test_the_pinball_loss_matches_scikit_learn_and_crossed_quantiles_are_sorted(batch):
    from sklearn.metrics import mean_pinball_loss

    model = network(stage := quantile.PinballStage())
    outputs = model(batch.inputs).detach()
    wanted = [
        mean_pinball_loss(batch.labels, column, alpha=level)
        for column, level in zip(outputs.T, Forecast.levels, strict=True)
    ]
    assert stage.loss(model, batch, STEP)[0].item() == pytest.approx(np.mean(wanted))
    forecast = Forecast.from_quantiles(
        torch.tensor(stats.norm.ppf(Forecast.levels, 3, 2)).flip(0)[None]
    )
    assert math.isclose(forecast.parameters["mean"].item(), 3)
    assert forecast.scores["spread"].item() == pytest.approx(2, rel=1e-4)


@pytest.mark.quick
def test_a_means_own_variance_adds_to_the_noise_and_to_the_epistemic_score():
    means, noise, doubt = torch.tensor([[[-2.0, 2.0]], [[9.0, 9.0]], [[7.0, 17.0]]])
    forecast = Forecast.from_gaussians(means, noise, doubt=doubt)
    assert_close(forecast.parameters["scales"] ** 2, noise + doubt)
    scores = {name: values.item() for name, values in forecast.scores.items()}
    assert scores == pytest.approx({"spread": 5, "aleatoric": 3, "epistemic": 4})
    alone = Forecast.from_gaussians(means[:, :1], noise[:, :1]).scores
    assert {name: values.item() for name, values in alone.items()} == {"spread": 3}


@pytest.mark.quick
def test_the_spread_of_a_student_t_is_half_its_central_68_percent():
    dof = torch.tensor([2.0, 5.0, 50.0])
    spread = Forecast.from_student_t(torch.zeros(3), torch.full((3,), 2.0), dof).scores["spread"]
    np.testing.assert_allclose(spread, stats.t.ppf(stats.norm.cdf(1), dof, scale=2), rtol=0.01)


@pytest.mark.quick
@pytest.mark.parametrize("criterion", ["marglik", "val_nll"])
def test_laplace_takes_its_noise_from_validation_and_the_best_prior(fit, criterion):
    torch.set_default_dtype(torch.float32)  # as the fitted network has it
    data = (
        "dataset=sine",
        "dataset.train=20",
        "dataset.val=60",
        "dataset.test=10",
        "dataset.cal=0",
    )
    options = ("backbone.width=8", "trainer=smoke", f"method.prior_precision={criterion}")
    fitted = fit("method=laplace", *data, *options)
    predictor, target = fitted.model.predictor, fitted.model.task.target
    with torch.no_grad():
        train, val = (
            predictor.network.encoder(fitted.model.scaling(torch.tensor(fitted.inputs(split))))
            for split in ("train", "val")
        )
        errors = predictor.network.head(val)[:, 0].numpy() - target.standardised(
            fitted.outputs["val"].labels
        )
    noise = np.mean(errors**2)
    assert fitted.log.fitted["noise"] == pytest.approx(target.deviation * noise**0.5, rel=1e-4)
    train, val = (np.column_stack([rows, np.ones(len(rows))]) for rows in (train, val))
    weights = flat_weights(predictor.network.head).numpy()

    def loss(prior):
        hessian = train.T @ train / noise + prior * np.eye(len(weights))
        if criterion == "marglik":
            return np.linalg.slogdet(hessian / prior).logabsdet + prior * weights @ weights
        variances = np.vecdot(val, np.linalg.solve(hessian, val.T).T) + noise
        return -stats.norm.logpdf(errors, scale=np.sqrt(variances)).mean()

    least = min(map(loss, np.geomspace(1e-4, 1e6, 100)))
    assert loss(fitted.log.fitted["prior_precision"]) < least + 1e-5


@pytest.mark.quick
def test_laplace_warns_if_the_evidence_peaks_beyond_the_range_that_it_searches(fit, monkeypatch):
    monkeypatch.setattr(laplace, "_PRECISION_RANGE", (1e5, 1e6))
    words = ("dataset=sine", "dataset.train=20", "backbone.width=8", "trainer=smoke")
    (notice,) = notices(fit("method=laplace", "method.prior_precision=marglik", *words).log)
    assert (notice.code, notice.fields["value"]) == ("tuned_at_edge", pytest.approx(1e5))


@pytest.mark.quick
def test_a_network_without_errors_still_gets_some_noise():
    exact = Network(nn.Identity(), nn.Identity(), 1)
    trained = SimpleNamespace(
        network=lambda: exact, features=lambda _: Batch(torch.ones(3, 1), torch.ones(3))
    )
    ctx = SimpleNamespace(blueprint=SimpleNamespace(n_val=3))
    assert 0 < residual_variance(ctx, trained) < 1e-5
