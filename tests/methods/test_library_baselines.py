"""The methods that other libraries fit, against those libraries."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from scipy.special import log_softmax
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression

from tests.data.samples import birds, saved
from tests.support import QUICK, codes, only_run, runs, task
from uqbench.core.data import Target
from uqbench.core.learner import Examples
from uqbench.core.splitting import Fold
from uqbench.maths.trees import Forest
from uqbench.methods import boosting
from uqbench.methods.forest import ExtraTrees
from uqbench.posthoc.temperature import NARROW_PRIOR, fit_temperature

TABLE = ("dataset=table", "dataset.path=birds.csv", "dataset.label=kind", *QUICK)


@pytest.fixture(scope="module")
def noisy_birds():
    frame = birds(600)
    frame.loc[::7, "kind"] = frame["kind"].shift(-1, fill_value="gull")
    return frame


@pytest.fixture(scope="module")
def on_birds(fit, noisy_birds, tmp_path_factory):
    """A function that fits a method to the noisy birds, in memory."""
    file = saved(tmp_path_factory.mktemp("birds") / "birds.csv", noisy_birds)
    return partial(fit, "dataset=table", f"dataset.path={file}", "dataset.label=kind")


@pytest.mark.parametrize("classes", [2, 4])
def test_a_forest_gives_lightgbms_probabilities_after_each_round(classes):
    random = np.random.default_rng(0)
    # Neighbours in float32, between which a float64 threshold has no place of its own.
    inputs = (1 + random.integers(40, size=(500, 3)) * 2.0**-23).astype(np.float32)
    labels = (np.argsort(np.argsort(inputs[:, 0] + inputs[:, 1])) // 13) % classes
    model = LGBMClassifier(n_estimators=6, min_child_samples=5, verbosity=-1).fit(inputs, labels)
    for rounds in range(1, 7):
        state = boosting.FoldBoosters([model.booster_], [rounds], None).state(0)
        wanted = model.predict_proba(inputs, num_iteration=rounds)
        ours = Forest(state)(torch.from_numpy(inputs)).softmax(1)
        np.testing.assert_allclose(ours, wanted, atol=1e-6)


@pytest.mark.parametrize("has_classes", [True, False])
def test_extra_trees_are_scikit_learns_with_the_whole_as_one_more_tree(has_classes):
    inputs = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    labels = inputs[:, :3].argmax(1) if has_classes else inputs[:, 0] * inputs[:, 1]
    kind = task() if has_classes else replace(task(counts=()), target=Target("t", 0, 1, 200))
    fold = Fold(np.arange(200), np.arange(200, 300))
    learner = ExtraTrees(trees=9, leaf_size=3, column_share=0.5)
    learned = learner.learn(Examples(inputs, labels), [fold], kind, 5)
    oracle = ExtraTreesClassifier if has_classes else ExtraTreesRegressor
    oracle = oracle(9, min_samples_leaf=3, max_features=0.5, random_state=5)
    oracle.fit(inputs[:200], labels[:200])
    ours = Forest(learned.states[0]).sums(torch.from_numpy(inputs[200:]))
    np.testing.assert_allclose(ours, learned.outputs, atol=1e-5)
    if has_classes:
        wanted = 0.9 * oracle.predict_proba(inputs[200:]) + 0.1 * np.bincount(labels[:200]) / 200
        np.testing.assert_allclose(ours, wanted, atol=1e-3)
    else:
        wanted = 0.9 * oracle.predict(inputs[200:]) + 0.1 * labels[:200].mean()
        np.testing.assert_allclose(ours[:, 0], wanted, atol=1e-5)
        assert (ours[:, 1] > ours[:, 0] ** 2).all()


def test_a_temperature_moves_only_on_evidence():
    logits, labels = torch.tensor([[4.0, 0.0]] * 4), torch.tensor([0, 0, 0, 1])
    assert 1 < fit_temperature(logits, labels, NARROW_PRIOR) < 1.3
    many = fit_temperature(logits.repeat(10**4, 1), labels.repeat(10**4), NARROW_PRIOR)
    assert many == pytest.approx(4 / np.log(3), rel=0.01)


@pytest.mark.parametrize("method", ["boosting", "logistic"])
def test_a_baseline_runs_once_is_cached_and_predicts_without_pickle(cli, noisy_birds, method):
    saved(Path("birds.csv"), noisy_birds)
    cli("-m", f"method={method}", *TABLE, "trainer.lr=0.1,0.2", "backbone=mlp,resffn")
    assert only_run().record().networks_trained == 1
    cli(f"method={method}", *TABLE, "metrics.bins=5")
    run = only_run()
    assert (run.record().networks_trained, run.record().networks_reused) == (0, 1)
    assert run.record().parameters > 0
    torch.load(run.model_file, weights_only=True)
    cli("predict", run.path, "birds.csv", "--out", "predicted.csv")
    probs, test = pd.read_csv("predicted.csv").filter(regex="^prob_"), run.predictions("test")
    np.testing.assert_allclose(probs.iloc[test.ids], test.probs, atol=1e-6)


def test_a_pattern_leaves_out_what_does_not_apply_but_a_name_does_not(cli):
    printed = cli(
        "-m", "method=glob([boost*,softmax])", "seed=0,1", *QUICK, "backbone.width=8", "workers=1"
    ).out
    assert "Left out, since they do not apply here: boosting" in printed
    assert "needs a table, vectors or frozen features" in printed
    assert [run.record().method for run in runs()] == ["softmax"] * 2
    assert (
        "1 failed"
        in cli(
            "-m", "method=boosting,softmax", *QUICK, "backbone.width=8", "workers=1", status=1
        ).out
    )


@pytest.mark.parametrize("holdout", ["[]", "[skua]"])
def test_logistic_is_scikit_learns_at_its_temperature(on_birds, holdout):
    fitted = on_birds("method=logistic", "method.c=0.1", f"dataset.holdout={holdout}")
    train, test = (
        fitted.model.scaling(torch.tensor(fitted.inputs(split))) for split in ("train", "test")
    )
    oracle = LogisticRegression(C=0.1).fit(train, fitted.job.data().splits["train"].labels)
    logits = oracle.predict_log_proba(test) / fitted.log.fitted["temperature"]
    np.testing.assert_allclose(fitted.outputs["test"].log_probs, log_softmax(logits, 1), atol=1e-4)


def test_logistic_shrinks_harder_where_inputs_are_noise(evaluated):
    inputs = np.random.default_rng(0).normal(size=(400, 100))
    result = evaluated("method=logistic", data=inputs, label=np.arange(400) % 2)
    assert result.record.fitted["c"] < 1
    assert result.metrics["nll"] < 0.75


def test_boosting_keeps_its_best_round(on_birds):
    fitted = on_birds("method=boosting", "evaluate=val")
    losses = [epoch["val_nll"] for epoch in fitted.log.history]
    assert fitted.log.fitted["rounds"] == np.argmin(losses) + 1 >= len(losses) - 20
    assert min(losses) - 0.02 < fitted.metrics["nll"] <= min(losses) + 1e-6


@pytest.mark.parametrize(
    ("base", "expected"), [("logistic", ["identical_members"]), ("boosting", [])]
)
def test_an_ensemble_says_when_its_members_are_identical(on_birds, base, expected):
    fitted = on_birds("method=ensemble", f"method.base={base}", "method.members=2")
    assert codes(fitted.log) == expected


@pytest.mark.parametrize("method", ["boosting", "logistic", "softmax", "natpn"])
def test_a_table_needs_no_validation_split(on_birds, method):
    small = ("backbone.width=16", "trainer.max_steps=60") if method in ("softmax", "natpn") else ()
    assert on_birds(f"method={method}", "dataset.val=0", *small).metrics["accuracy"] > 0.7
