"""Our Laplace approximation against laplace-torch and autograd, in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from tests.support import codes, experiment, task
from uqbench.core.method import Blueprint
from uqbench.core.network import Network
from uqbench.core.stage import Batch
from uqbench.maths.laplace.last_layer import FactoredHead
from uqbench.maths.laplace.logits import DenseGaussian
from uqbench.maths.laplace.posterior import flat_weights
from uqbench.methods.laplace import LaplacePredictor
from uqbench.system.errors import UserError

CLASSES = 3


@pytest.fixture(scope="module")
def configured():
    return experiment("method=laplace").method


@pytest.fixture
def defaults(configured, float64):
    """Laplace's options as laplace-torch has them, with torch in float64."""
    return replace(configured, prior_precision=0.7, centred=False, subnetwork_size=12)


def problem(convolutional=False, count=40):
    """Return a small untrained network, with inputs and labels for it."""
    if convolutional:
        layers = [
            nn.Conv2d(2, 3, 3, stride=2, padding=1),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(12, 5),
        ]
    else:
        layers = [nn.Linear(4, 5)]
    network = Network(nn.Sequential(*layers, nn.Tanh()), nn.Linear(5, CLASSES), 5).eval()
    network.head.weight.data *= 4
    inputs = torch.randn(count, *((2, 4, 4) if convolutional else (4,)))
    return network, inputs, torch.randint(CLASSES, (count,))


def fitted(options, network, inputs, labels, batch_size=16, **changes):
    predictor = LaplacePredictor(replace(options, **changes), network, network.head.out_features)
    seen = predictor.body(inputs).detach()
    predictor.fit(lambda _: map(Batch, seen.split(batch_size), labels.split(batch_size)))
    return predictor


@pytest.mark.parametrize("convolutional", [False, True])
@pytest.mark.parametrize(
    ("weights", "structure"),
    [
        (w, s)
        for w in ("last_layer", "all", "subnetwork")
        for s in ("full", "kron", "diag")
        if (w, s) != ("subnetwork", "kron")
    ],
)
@pytest.mark.quick
def test_predictions_and_evidence_match_laplace_torch(defaults, weights, structure, convolutional):
    from laplace import Laplace

    network, inputs, labels = problem(convolutional)
    ours = {
        link: fitted(
            defaults, network, inputs, labels, weights=weights, structure=structure, link=link
        )
        for link in ("probit", "bridge")
    }
    posterior = ours["probit"].posterior
    chosen = {"subnetwork_indices": posterior.indices} if weights == "subnetwork" else {}
    oracle = Laplace(network, "classification", weights, structure, prior_precision=0.7, **chosen)
    oracle.fit(DataLoader(TensorDataset(inputs, labels), batch_size=len(inputs)))

    new = 2 * torch.randn(7, *inputs.shape[1:])
    for link, predictor in ours.items():
        with torch.no_grad():
            probs = predictor(new).log_probs.exp()
        assert_close(probs, oracle(new, link_approx=link).detach(), atol=1e-7, rtol=1e-6)
    log_likelihood = -nn.functional.cross_entropy(network(inputs), labels, reduction="sum").item()
    evidence = log_likelihood + posterior.log_evidence(ours["probit"].model, 0.7)
    assert evidence == pytest.approx(oracle.log_marginal_likelihood().item(), rel=1e-7)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.quick
def test_the_full_last_layer_is_the_hessian_at_any_batch_size(defaults, bias):
    network, inputs, labels = problem()
    network.head = nn.Linear(5, CLASSES, bias=bias)
    features = network.encoder(inputs).detach()

    def loss(theta):
        logits = features @ theta[:15].view(CLASSES, 5).T + (theta[15:] if bias else 0)
        return nn.functional.cross_entropy(logits, labels, reduction="sum")

    hessian = torch.autograd.functional.hessian(loss, flat_weights(network.head))
    for batch_size in (1, 40):
        full = fitted(defaults, network, inputs, labels, batch_size, structure="full").posterior
        basis = torch.stack(
            [full.rotate(network.head, unit) for unit in torch.eye(len(hessian))], 1
        )
        assert_close(basis * full.eigenvalues @ basis.T, hessian)
    assert_close(
        fitted(defaults, network, inputs, labels, structure="diag").posterior.eigenvalues,
        hessian.diag(),
    )


@pytest.mark.quick
def test_tuning_finds_the_stationary_point_of_the_evidence(defaults):
    predictor = fitted(defaults, *problem(), prior_precision="marglik")
    precision, values = predictor.precision, predictor.posterior.eigenvalues
    penalty = precision * flat_weights(predictor.model).square().sum()
    assert_close(penalty, (values / (values + precision)).sum(), rtol=2e-3, atol=0)


@torch.no_grad()
@pytest.mark.quick
def test_tuning_on_validation_beats_nearby_values(defaults):
    network, inputs, _ = problem(count=300)
    labels = torch.multinomial((network(inputs) / 2).softmax(1), 1)[:, 0]
    predictor = fitted(defaults, network, inputs, labels, prior_precision="val_nll")
    best, losses = predictor.precision.item(), []
    for factor in (1, 0.3, 3):
        predictor.precision.fill_(best * factor)
        losses.append(nn.functional.nll_loss(predictor(inputs).log_probs, labels))
    assert losses[0] < min(losses[1:])


@torch.no_grad()
@pytest.mark.parametrize("link", ["probit", "mc"])
@pytest.mark.quick
def test_a_huge_prior_precision_gives_the_plain_network(defaults, link):
    network, inputs, labels = problem()
    predictor = fitted(defaults, network, inputs, labels, prior_precision=1e12, link=link)
    assert_close(predictor(inputs).log_probs, network(inputs).log_softmax(1), atol=1e-5, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("structure", ["full", "kron", "diag"])
@pytest.mark.parametrize(("weights", "precision"), [("last_layer", 0.7), ("all", 300.0)])
@pytest.mark.quick
def test_sampled_networks_agree_with_the_linearised_one(defaults, weights, precision, structure):
    """Exactly so in the last layer, and elsewhere where the posterior is narrow."""
    network, inputs, labels = problem()
    changes = {
        "weights": weights,
        "structure": structure,
        "link": "mc",
        "samples": 1024,
        "prior_precision": precision,
    }
    glm = fitted(defaults, network, inputs, labels, **changes)(inputs)
    sampled = fitted(defaults, network, inputs, labels, predictive="nn", **changes)(inputs)
    assert_close(sampled.log_probs.exp(), glm.log_probs.exp(), atol=0.03, rtol=0)
    assert_close(sampled.probs_std, glm.probs_std, rtol=0.15, atol=0)
    assert_close(sampled.scores["logit_variance"], glm.scores["logit_variance"], rtol=0.15, atol=0)


@pytest.mark.quick
def test_a_subnetwork_holds_the_largest_or_the_least_certain_weights(defaults):
    network, inputs, labels = problem()
    changes = {"weights": "subnetwork", "structure": "diag"}
    by_size = fitted(defaults, network, inputs, labels, subnetwork_by="magnitude", **changes)
    by_variance = fitted(defaults, network, inputs, labels, subnetwork_by="variance", **changes)
    curvature = fitted(
        defaults, network, inputs, labels, weights="all", structure="diag"
    ).posterior.eigenvalues
    assert set(by_size.posterior.indices.tolist()) == set(
        flat_weights(network).abs().topk(12).indices.tolist()
    )
    assert set(by_variance.posterior.indices.tolist()) == set(
        (1 / (curvature + 1)).topk(12).indices.tolist()
    )


@torch.no_grad()
def test_kron_never_forms_a_covariance_per_input(defaults):
    classes, network = 600, Network(nn.Identity(), nn.Linear(16, 600), 16)
    inputs = torch.randn(20, 16)
    predictor = fitted(defaults, network, inputs, torch.zeros(20).long(), samples=4)
    with torch.profiler.profile(profile_memory=True) as profile:
        predictor(inputs)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 2 * 8 * classes**2


@torch.no_grad()
@pytest.mark.quick
@pytest.mark.parametrize("criterion", ["marglik", "val_nll"])
def test_the_score_of_a_tuned_prior_is_the_variance_under_the_weakest(defaults, criterion):
    network, inputs, labels = problem()
    tuned, weakest, fixed = (
        fitted(defaults, network, inputs, labels, prior_precision=prior)
        for prior in (criterion, 1e-4, 0.7)
    )
    wanted = weakest(inputs).scores["logit_variance"]
    assert_close(tuned(inputs).scores["logit_variance"], wanted)
    assert (fixed(inputs).scores["logit_variance"] < wanted).all()


@torch.no_grad()
@pytest.mark.parametrize("changes", [{}, {"predictive": "nn", "link": "mc", "samples": 1000}])
@pytest.mark.quick
def test_the_normalised_score_is_relative_to_the_lead_of_the_top_logit(defaults, changes):
    network, inputs, labels = problem()
    plain, relative = (
        fitted(
            defaults, network, inputs, labels, normalise=normalise, prior_precision=50, **changes
        )
        for normalise in (False, True)
    )
    logits = network(inputs).numpy()
    lead = logits.max(1) - logits.mean(1)
    wanted = plain(inputs).scores["logit_variance"].numpy() / lead**2
    np.testing.assert_allclose(relative(inputs).scores["logit_variance"], wanted, rtol=0.15)


def test_the_declared_score_finds_new_classes_of_images(fit):
    fitted = fit("method=laplace", "dataset=digits", "evaluate=val", "trainer.epochs=24")
    assert fitted.metrics["auroc_holdout"] > 0.9


@pytest.mark.quick
def test_the_declared_score_finds_far_points_and_nothing_warns(evaluated):
    sizes = ("dataset.train=300", "dataset.val=200", "dataset.test=300", "dataset.far=100")
    result = evaluated("method=laplace", "dataset=two_moons", *sizes, "trainer.epochs=20")
    assert (result.record.ood_score, codes(result)) == ("logit_variance", [])
    assert result.metrics["auroc_far"] > 0.99


@pytest.mark.quick
def test_sampling_all_weights_gets_a_prior_that_suits_it_or_is_refused(fit, tmp_path):
    inputs, labels = load_iris(return_X_y=True)
    np.savez(tmp_path / "iris.npz", x=inputs, y=labels)
    words = ("method=laplace", "dataset=arrays", f"dataset.path={tmp_path / 'iris.npz'}")
    words += ("backbone.width=64",)
    words += ("method.weights=all", "method.predictive=nn", "method.link=mc", "method.samples=8")
    assert fit(*words).metrics["accuracy"] > 0.85
    assert fit(*words, "method.prior_precision=1e6").metrics["accuracy"] > 0.85
    for prior in ("marglik", 1):
        with pytest.raises(UserError, match=r"Set method\.prior_precision=val_nll"):
            fit(*words, f"method.prior_precision={prior}")


@pytest.mark.quick
def test_a_small_subnetwork_fits_in_memory_where_all_weights_do_not(defaults):
    backbone = experiment("backbone.width=64").backbone
    blueprint = Blueprint(task(), backbone, n_val=10, device_bytes=1e5)
    replace(defaults, weights="subnetwork", structure="full").check(blueprint)
    for structure in ("full", "kron", "diag"):
        with pytest.raises(UserError, match=f"A {structure} Laplace approximation"):
            replace(defaults, weights="all", structure=structure).check(blueprint)


@torch.no_grad()
@pytest.mark.quick
def test_tuning_on_validation_matches_each_chunk_with_its_labels(defaults, monkeypatch):
    network, inputs, _ = problem(count=48)
    labels = torch.multinomial((network(inputs) / 2).softmax(1), 1)[:, 0]
    whole = fitted(defaults, network, inputs, labels, prior_precision="val_nll")
    linearise = FactoredHead.linearise

    def in_small_chunks(posterior, model, batch):
        for chunk in batch.split(3):
            yield from linearise(posterior, model, chunk)

    monkeypatch.setattr(FactoredHead, "linearise", in_small_chunks)
    chunked = fitted(defaults, network, inputs, labels, prior_precision="val_nll")
    assert 1e-4 < whole.precision.item() < 1e4
    assert_close(chunked.precision, whole.precision)


@pytest.mark.quick
@pytest.mark.parametrize("root", [[0.0, 0.0, 0.0], [2.0, 2.0, 0.0]])
def test_logits_with_a_singular_covariance_can_be_sampled(float64, root):
    covariance = torch.tensor(root).outer(torch.tensor(root))
    deviations = DenseGaussian(torch.zeros(1, 3), covariance[None]).sample(torch.eye(3))[:, 0]
    assert_close(deviations.T @ deviations, covariance)
