"""The contract that every built-in method keeps, and the options that each refuses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from omegaconf import OmegaConf

import uqbench
from tests.support import ON_FOLDS, ON_VECTORS, experiment, fewer, options
from uqbench import Method
from uqbench.backbones.feedforward import Identity
from uqbench.config.build import build
from uqbench.engine.cache import MemoryCache
from uqbench.engine.fit import fit
from uqbench.methods import regression
from uqbench.pipeline.evaluate import prepare
from uqbench.system.errors import UserError

SMALL = ("backbone.width=16", "trainer.max_steps=3")
MOONS = (
    "dataset=two_moons",
    "dataset.train=300",
    "dataset.val=100",
    "dataset.cal=50",
    "dataset.test=50",
    "dataset.far=50",
)
NETWORKS = [name for name in options("method") if name not in (*ON_VECTORS, *ON_FOLDS)]


@pytest.fixture(scope="module")
def cache():
    return MemoryCache()


def with_overrides(options, overrides):
    return OmegaConf.to_container(OmegaConf.merge(options, OmegaConf.from_dotlist(overrides)))


def predict_val(method, prepared, trainer):
    return fit(method, prepared, trainer, seed=0).model.predict_batches(prepared.seen["val"])


def test_every_network_conforms_on_images():
    digits = ["dataset.test=0.05", "dataset.holdout=[4,5,6,7,8,9]"]
    uqbench.check_method(*NETWORKS, overrides=[*digits, *SMALL])


def test_learners_and_a_blend_with_all_its_members_conform_on_vectors(tmp_path):
    """The blend gets a file of its own, so that one new process can reload all of them."""
    smaller = [word.removeprefix("method.") for word in fewer("method=blend", *MOONS)]
    small_blend = with_overrides({"defaults": ["blend", "_self_"]}, smaller)
    (tmp_path / "method").mkdir()
    (tmp_path / "method/small_blend.yaml").write_text(yaml.safe_dump(small_blend))
    names = ("small_blend", "boosting", "logistic", "forest", "ddu", "natpn", "batch_ensemble")
    uqbench.check_method(*names, config_dir=tmp_path, overrides=[*MOONS, *SMALL])


@pytest.mark.parametrize("method", NETWORKS)
def test_every_method_runs_on_plain_features(cache, method):
    """The same on convolutions is in tests/engine/test_devices.py."""
    words = (f"method={method}", "trainer=smoke", "trainer.max_steps=3", "dataset.holdout=[9]")
    plain = replace(experiment(*words, *fewer(*words)), backbone=Identity(name="identity"))
    with prepare(plain, cache) as prepared:
        prediction = predict_val(plain.method, prepared, plain.trainer)
    assert all(values.isfinite().all() for values in prediction.arrays().values())
    np.testing.assert_allclose(prediction.log_probs.exp().sum(1), 1)


CHANGES = {
    "batch_ensemble": "members=2 spread=0.1",
    "boosting": "rounds=3 lr=0.5 leaves=2 leaf_size=100 l2=9 column_share=1",
    "discriminant": "pooling=50",
    "forest": "trees=3 leaf_size=9 column_share=1",
    "gp": "steps=1 inducing=20",
    "gen": "gamma=0.5 classes=1",
    "ivon": "lr=0.01 first_hessian=9 hessian_momentum=0.9 decay=0.1 sharpness=1 samples=2",
    "logistic": "c=0.003",
    "react": "quantile=0.5",
    "ddu": (
        "coefficient=0.1 jitter=0.001 temperature=true shrinkage=0.5 normalise=false "
        "normalise=true class_priors=false"
    ),
    "dropout": "rate=0.5 samples=3",
    "duq": "embedding=4 length_scale=1 momentum=0.5 gradient_penalty=0",
    "edl": "evidence=relu error=nll kl_weight=3 annealing_epochs=1",
    "ensemble": "members=2 base._target_=uqbench.methods.Temperature",
    "gvbll": (
        "prior.scale=0.01 prior.dof=99 prior.wishart_scale=99 class_priors=false start=random "
        "noise=3"
    ),
    "hetnet": "rank=2 efficient=true temperature=2 train_samples=1 samples=8",
    "knn": "k=3",
    "laplace": (
        "weights=all structure=diag prior_precision=3 link=mc link=bridge centred=false samples=8"
    ),
    "mahalanobis": "relative=true jitter=0.001 shrinkage=0.5 normalise=false",
    "natpn": (
        "encoder=joint flow=radial flow_layers=1 latent=4 batch_norm=false budget=exp prior=2 "
        "entropy_weight=0.1 warm_up=0 joint=1 fine_tune=0 lr_factor=1 "
        "keep_head=false normalise=false noise=0"
    ),
    "postnet": "latent=2 flow_layers=1 entropy_weight=0.1",
    "sngp": "coefficient=0.1 random_features=16 length_scale=3 ridge=9 mean_field=9",
    "swag": "epochs=1 lr=0.01 rank=2 samples=3",
    "vbll": "prior.scale=99 covariance=dense samples=8 start=random",
    "vim": "principal_share=0.2",
}


@pytest.mark.parametrize("method", CHANGES)
def test_each_option_changes_some_output(cache, method):
    data = MOONS if method in ON_VECTORS else ["dataset.holdout=[3,4,5,6,7,8,9]"]
    default = experiment(f"method={method}", "trainer=smoke", "backbone.width=8", *data)
    with prepare(default, cache) as prepared:

        def outputs(*changes):
            options = with_overrides(default.as_config()["method"], changes)
            prediction = predict_val(build(Method, options), prepared, default.trainer)
            return torch.column_stack([prediction.log_probs, *prediction.scores.values()])

        unchanged = outputs()
        for change in CHANGES[method].split():
            assert not torch.equal(unchanged, outputs(change)), change


@pytest.mark.parametrize(
    ("base", "score"), [("ddu", "neg_log_density"), ("laplace", "logit_variance")]
)
def test_an_ensemble_averages_any_base_method(evaluated, tmp_path, base, score):
    words = (f"method.base={base}", "method.members=2", f"method.ood_score={score}")
    result = evaluated("method=ensemble", *words, "trainer=smoke", *SMALL, *MOONS)
    assert result.record.networks_trained + result.record.networks_reused == 2
    assert result.predictions["test"].scores["mutual_information"].min() > 0
    assert score in uqbench.load(result.model.save(tmp_path / "model")).predict(np.eye(2)).scores


@pytest.mark.parametrize(
    "name", ["Ensemble", "Forest", "GP", "KNN", "Mahalanobis", "SWAG", "TableNetwork"]
)
def test_the_stored_path_of_a_regressor_gives_the_class_for_both_tasks(name):
    method_type = getattr(regression, name)
    assert method_type is getattr(uqbench.methods, name)
    assert set(method_type.supported_tasks) == {"classification", "regression"}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("method=laplace method.weights=all method.structure=full backbone.width=1024", "GB"),
        ("method=laplace method.weights=subnetwork", "method.structure=full or diag"),
        ("method=laplace method.predictive=nn", "method.link=mc"),
        ("method=laplace method.weights=all backbone=identity", "last_layer"),
        ("method=laplace method.prior_precision=val_nll dataset.val=0", "dataset.val"),
        ("method=laplace method.prior_precision=val_nll dataset=sine dataset.val=0", "dataset.val"),
        ("method=knn method.k=5000", "training examples"),
        ("method=knn method.ood_score=spread", "not a score of knn in classification"),
        ("method=knn dataset=sine method.ood_score=energy", "from: knn_distance, spread"),
        ("method=swag dataset=sine method.error_score=energy", "not a score of swag"),
        ("method=swag dataset=sine method.samples=1", "method.samples of 2 or more"),
        ("method=temperature dataset.val=0", "dataset.val"),
        ("method=ensemble method.ood_score=vim", "mutual_information"),
        ("method=ensemble method.base=ensemble", "method.members"),
        ("method=ensemble +method.mixture=false", "for a numeric target"),
        ("method=ddu dataset=two_moons dataset.train=3", "the class lower has 1"),
    ],
)
@pytest.mark.quick
def test_what_cannot_work_is_refused_before_training(overrides, cause):
    with pytest.raises(UserError, match=cause), prepare(experiment(*overrides.split())):
        pass


def test_a_refusal_is_one_message_and_leaves_no_cache(cli, tmp_path):
    assert "training examples" in cli("method=knn", "method.k=5000", status=1).message
    assert not (tmp_path / "outputs" / "cache").exists()
