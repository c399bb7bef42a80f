import numpy as np
import pytest

import uqbench
from tests.support import ON_FOLDS, ON_VECTORS, QUICK, fewer, only_run, options

SMALL = ("backbone.width=16", "trainer.max_steps=3")
MOONS = ("dataset=two_moons", "dataset.train=300", "dataset.test=200")
NETWORKS = [name for name in options("method") if name not in (*ON_VECTORS, *ON_FOLDS)]


def test_every_method_conforms():
    on_digits = ["dataset.test=0.05", "dataset.holdout=[4,5,6,7,8,9]", *SMALL]
    uqbench.check_method(*NETWORKS, overrides=on_digits)
    on_moons = [*MOONS, *SMALL]
    uqbench.check_method(
        "boosting", "logistic", "forest", "ddu", "natpn", "batch_ensemble", overrides=on_moons
    )


def test_a_blend_conforms_with_all_its_members():
    words = [*MOONS, *SMALL]
    uqbench.check_method("blend", overrides=[*words, *fewer("method=blend", *words)])


@pytest.mark.parametrize("method", NETWORKS)
def test_every_method_runs_on_plain_features(fit, method):
    """tests/engine/test_devices.py runs each on convolutions."""
    words = (f"method={method}", "trainer=smoke", "backbone=identity", "trainer.max_steps=3")
    test = fit(*words, *fewer(*words), "dataset.test=0.05", "dataset.holdout=[9]").outputs["test"]
    assert test.probs.sum(1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("base", "score"), [("ddu", "neg_log_density"), ("laplace", "logit_variance")]
)
def test_an_ensemble_averages_any_base_method(cli, base, score):
    cli(
        "method=ensemble",
        f"method.base={base}",
        "method.members=2",
        f"method.ood_score={score}",
        *QUICK,
        *SMALL,
    )
    run = only_run()
    assert run.record().networks_trained == 2
    assert run.predictions("test").scores["mutual_information"].min() > 0
    assert score in uqbench.load(run.path).predict(run.examples()["images"]).scores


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
    "ensemble": "members=2 base=dropout",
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
def test_each_option_changes_some_output(fit, method):
    common = (
        f"method={method}",
        "trainer=smoke",
        "backbone.width=8",
        *(MOONS if method in ON_VECTORS else ["dataset.holdout=[3,4,5,6,7,8,9]"]),
        "evaluate=val",
    )

    def outputs(*changes):
        val = fit(*common, *changes).outputs["val"]
        return np.column_stack([val.log_probs, *val.scores.values()])

    default = outputs()
    for change in CHANGES[method].split():
        assert not np.array_equal(default, outputs(f"method.{change}")), change


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("method=laplace method.weights=all method.structure=full backbone.width=1024", "GB"),
        ("method=laplace method.weights=subnetwork", "method.structure=full or diag"),
        ("method=laplace method.predictive=nn", "method.link=mc"),
        ("method=laplace method.weights=all backbone=identity", "last_layer"),
        ("method=knn method.k=5000", "training examples"),
        ("method=temperature dataset.val=0", "dataset.val"),
        ("method=ensemble method.ood_score=vim", "mutual_information"),
        ("method=ensemble method.base=ensemble", "method.members"),
        ("method=ddu dataset=two_moons dataset.train=3", "the class lower has 1"),
    ],
)
def test_what_cannot_work_is_refused_before_training(cli, tmp_path, overrides, words):
    assert words in cli(*overrides.split(), status=1).message
    assert not (tmp_path / "outputs" / "cache").exists()
