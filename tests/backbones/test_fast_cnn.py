"""The fast backbone with its trainer, from its first layer to a shipped model."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
import torch

from tests.engine.simulated_gpu import simulated
from tests.shipments import quick_export, shipped_predict
from tests.support import experiment, task
from uqbench.backbones import fast_cnn
from uqbench.backbones.fast_cnn import PatchWhitening
from uqbench.engine.cache import FolderCache
from uqbench.engine.fit import fit
from uqbench.engine.loop import Loop
from uqbench.maths.winograd import winograd_conv
from uqbench.pipeline.evaluate import prepare
from uqbench.system.errors import UserError

FAST = ("backbone=fast_cnn", "backbone.widths=[16,32]", "trainer=fast", "trainer.epochs=3")
BOUNDED = ("method=ddu", "method.bound_batch_norm=true", "method.coefficient=1.5")


def test_whitened_patches_are_centred_and_uncorrelated_and_come_with_both_signs(float64):
    images = 5 + torch.randn(60, 2, 7, 6) + torch.randn(60, 1, 1, 1)
    whitening = PatchWhitening(colours=2)
    whitening.fit(images.split(16))
    components, negated = whitening(images).transpose(0, 1).flatten(1).numpy().reshape(2, 8, -1)
    np.testing.assert_allclose(components.mean(1), 0, atol=0.02)
    np.testing.assert_allclose(np.cov(components, bias=True), np.eye(8), atol=0.01)
    np.testing.assert_allclose(negated, -components)


def test_blank_images_give_finite_filters():
    whitening = PatchWhitening(colours=1)
    whitening.fit([torch.ones(3, 1, 4, 4)])
    assert whitening.filters.isfinite().all()


@pytest.mark.parametrize("shape", [(3, 16, 11), (1, 2, 5)])
def test_many_images_take_winograd_and_get_the_features_that_each_gets_alone(float64, shape):
    encoder, _ = experiment(*FAST).backbone.encoder(task(shape))
    images = torch.randn(40, *shape)
    with torch.no_grad(), patch.object(fast_cnn, "winograd_conv", wraps=winograd_conv) as spy:
        alone = torch.cat([encoder.eval()(image[None]) for image in images])
        assert not spy.called
        torch.testing.assert_close(encoder(images), alone)
        assert spy.call_count == 4


@pytest.mark.parametrize(
    "method",
    [
        ("method=laplace", "method.weights=all", "method.structure=diag"),
        ("method=batch_ensemble", "method.members=2"),
    ],
    ids=["hooks", "replaced layers"],
)
def test_a_method_that_reaches_into_the_layers_predicts_alike_in_any_batch(evaluated, method):
    model = evaluated(*FAST, *method, "trainer.max_steps=8").model
    images = experiment().data().splits["test"].inputs[:40]
    few, many = model.predict(images[:3]), model.predict(images)
    np.testing.assert_allclose(few.probs, many.probs[:3], atol=1e-4)


def test_an_image_of_one_row_is_refused():
    with pytest.raises(UserError, match="at least 2x2"):
        experiment(*FAST).backbone.build(task((1, 1, 9)))


def test_training_fits_the_whitening_to_the_training_images(evaluated):
    module = evaluated("method=softmax", *FAST).model.module
    images = module.scaling(torch.tensor(experiment().data().splits["train"].inputs))
    variances = module.predictor.network.encoder[0](images).var((0, 2, 3))
    np.testing.assert_allclose(variances, 1, atol=0.02)


@pytest.mark.parametrize("method", ["softmax", "ddu", "natpn", "gvbll", "hetnet", "laplace"])
def test_the_core_methods_learn_digits(evaluated, method):
    result = evaluated(f"method={method}", *FAST, "trainer.batch_size=32", "evaluate=val")
    assert result.metrics["accuracy"] > 0.9


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_it_resumes_on_a_gpu_to_the_same_weights(tmp_path, monkeypatch, capsys, kind):
    asked = experiment(*FAST, *BOUNDED, "trainer.checkpoint_seconds=0", "trainer.max_steps=5")
    save = Loop._save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    def weights(folder):
        with prepare(asked, FolderCache(tmp_path / folder)) as prepared:
            network = fit(asked.method, prepared, asked.trainer, 0).model.predictor.network
        assert network.head.weight.device.type == kind
        return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}

    with simulated(kind):
        unbroken = weights("unbroken")
        with monkeypatch.context() as patcher, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patcher.setattr(Loop, "_save", save_and_stop)
            weights("broken")
        resumed = weights("broken")
    assert "Resuming" in capsys.readouterr().out
    np.testing.assert_equal(resumed, unbroken)


def test_a_bounded_model_is_pickled_and_shipped(evaluated, tmp_path):
    model = evaluated(*FAST, *BOUNDED).model
    images = experiment().data().splits["test"].inputs[:40]
    expected = model.predict(images).probs
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(images).probs, expected)
    with quick_export():
        predict = shipped_predict(model.ship(tmp_path))
    shipped = [row["prob_0"] for row in predict(images)]
    np.testing.assert_allclose(shipped, expected[:, 0], atol=1e-5)
