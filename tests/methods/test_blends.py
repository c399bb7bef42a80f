"""Bags and blends: their maths, and that no row is predicted by a model that saw it."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize_scalar
from scoringrules import crps_mixnorm, logs_mixnorm
from torch import nn

import uqbench
from tests.support import experiment, fewer
from uqbench.core.data import Split
from uqbench.core.forecast import Forecast
from uqbench.core.learner import stopping_losses
from uqbench.core.prediction import Prediction
from uqbench.core.splitting import Fold, scored_rows, split_into_folds
from uqbench.engine.fit import fit as fit_method
from uqbench.methods.bag import Bag, cross_fit_predict
from uqbench.methods.blend import greedy_weights, mixture_crps, mixture_nll
from uqbench.metrics.distributions import distribution_from_arrays
from uqbench.pipeline.evaluate import prepare
from uqbench.system.errors import UserError

POOLED = ("dataset.val=0", "dataset.cal=0", "dataset.test=0")
RANDOM = np.random.default_rng


def table(path, frame, answer="label"):
    frame.to_csv(file := path / "t.csv", index=False)
    return "dataset=table", f"dataset.path={file}", f"dataset.{answer}=y", *POOLED


def noise(count, seed=0):
    return pd.DataFrame(RANDOM(seed).normal(size=(count, 12))).add_prefix("x")


@pytest.mark.parametrize("tie", [None, "groups", "times"])
@pytest.mark.parametrize("count", [2, 5, 8])
def test_folds_score_each_row_once_and_keep_groups_and_time(tie, count):
    ties, rows = RANDOM(0).integers(30, size=200), np.arange(200)
    pool = Split(rows, rows % 3, rows, **({tie: ties} if tie else {}))
    folds = split_into_folds(pool, count)
    assert sorted(np.concatenate([fold.scored for fold in folds])) == list(scored_rows(pool))
    assert len(scored_rows(pool)) == ((ties > np.median(ties)).sum() if tie == "times" else 200)
    for train, scored in folds:
        assert not np.isin(*((ties[scored], ties[train]) if tie else (scored, train))).any()
        assert tie != "times" or ties[train].max() < ties[scored].min()


def test_a_fold_is_stopped_by_the_others_and_cross_fitted_on_them():
    rows = np.arange(40)
    folds = split_into_folds(Split(rows, rows % 2, rows), 3)
    assert stopping_losses(np.array([[1.0, 2, 4]]), folds).tolist() == [[6, 5, 3]]
    alone = [folds[0], Fold(rows, rows[:0])]  # as with one period to score
    assert stopping_losses(np.array([3.0, 0]), alone).tolist() == [3, 3]

    def fitted_on(fitting):
        def predict(rows_to_predict):
            uniform = Prediction.from_log_probs(torch.zeros(len(rows_to_predict), 2))
            return uniform.with_scores(
                row=rows_to_predict, seen=torch.isin(rows_to_predict, fitting)
            )

        return predict

    scores = cross_fit_predict(folds, fitted_on).scores
    assert scores["row"].tolist() == list(rows)
    assert not scores["seen"].any()


def gaussians(count=50):
    means, scales = RANDOM(0).normal(size=(count, 3)), RANDOM(1).uniform(0.5, 2, (count, 3))
    columns = zip(torch.tensor(means).split(1, 1), torch.tensor(scales).split(1, 1), strict=True)
    return means, scales, [Forecast.from_gaussians(mean, scale**2) for mean, scale in columns]


def test_a_weighted_mixture_has_the_crps_and_nll_of_scoringrules():
    (means, scales, members), weights = gaussians(), np.array([0.7, 0.3, 0.0])
    targets, tiled = RANDOM(2).normal(size=50), np.tile(weights, (50, 1))
    mixed = Forecast.weighted_mixture(members, torch.tensor(weights))
    mixture = distribution_from_arrays(
        {name: array.numpy() for name, array in mixed.arrays().items()}
    )
    wanted = crps_mixnorm(targets, means, scales, tiled)
    np.testing.assert_allclose(mixture.crps(targets), wanted)
    np.testing.assert_allclose(mixture.nll(targets), logs_mixnorm(targets, means, scales, tiled))
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(0.2)), 0.2)
    assert mixture_crps(members, torch.tensor(targets))(weights[None]) == pytest.approx(
        wanted.mean()
    )
    variance = (means**2 + scales**2) @ weights - (means @ weights) ** 2
    np.testing.assert_allclose(mixed.scores["spread"] ** 2, variance)


def test_greedy_weights_come_near_the_best_and_leave_a_useless_member_out():
    torch.manual_seed(0)
    truth = torch.randn(4000, 3, dtype=torch.float64) * 2
    labels = torch.multinomial(truth.softmax(1), 1)[:, 0]
    blurred = [truth + size * torch.randn_like(truth) for size in (1, 1.5)]
    members = list(map(Prediction.from_log_probs, [*blurred, -truth]))

    def nll(share):
        mixed = Prediction.weighted_mixture(
            members, torch.tensor([share, 1 - share, 0], dtype=torch.float64)
        )
        return -mixed.log_probs[range(4000), labels].mean().item()

    weights = greedy_weights(mixture_nll(members, labels), 3, steps=30, n_rows=4000)
    assert weights[0] == pytest.approx(minimize_scalar(nll, bounds=(0, 1)).x, abs=0.05)
    assert (weights[2], weights.sum()) == (0, pytest.approx(1))


class Memory(uqbench.Predictor):
    def __init__(self, seen):
        super().__init__()
        self.seen = nn.Buffer(seen)

    def forward(self, inputs):
        is_seen = torch.isin(inputs[:, 0], self.seen)
        return Prediction.from_logits(inputs[:, :2]).with_scores(seen=is_seen)


@dataclass(frozen=True, kw_only=True)
class Memoriser(uqbench.Method):
    def fit(self, ctx):
        batches = [*ctx.batches("train"), *ctx.batches("val")]
        return Memory(torch.cat([inputs[:, 0] for inputs, _ in batches]))

    def rebuild(self, blueprint):
        return Memory(torch.empty(0))


@pytest.mark.parametrize(
    ("more", "scored", "seen"), [((), 120, 0.75), (("dataset.time=day",), 60, 1)]
)
def test_a_bag_learns_from_all_rows_and_scores_none_that_it_saw(tmp_path, more, scored, seen):
    words = table(tmp_path, noise(120).assign(day=range(120), y=np.arange(120) % 2))
    bagged = experiment("method=bag", *words, *more)
    base = Memoriser(name="memory", ood_score="seen")
    bag = Bag(name="bag", ood_score="seen", base=base, folds=4, refit=False)
    with prepare(bagged) as data:
        fitted = fit_method(bag, data, bagged.trainer, 0)
        test = fitted.predict([("test", data.data.splits["test"])])["test"]
        again = fitted.model.predict(data.data.splits["train"].inputs)
    assert (len(test), test.scores["seen"].max()) == (scored, 0)
    assert again.scores["seen"].tolist() == [seen] * 120


@pytest.mark.parametrize("answer", ["label", "target"])
def test_on_noise_no_member_seems_to_have_learned_out_of_fold(fit, tmp_path, answer):
    frame = noise(240).assign(
        y=RANDOM(1).integers(2, size=240) + (answer == "target") * RANDOM(2).random(240)
    )
    words = ("method=blend", *table(tmp_path, frame, answer))
    fitted = fit(*words, *fewer(*words), "method.members.gp.steps=30", "method.folds=4")
    constant = np.log(2) if answer == "label" else frame.y.std()
    assert 0.98 < fitted.metrics["nll" if answer == "label" else "rmse"] / constant < 1.08


def test_a_class_of_one_row_and_a_column_without_news_stop_no_member(fit, tmp_path):
    frame = noise(90).assign(x1=0.0, y=lambda rows: (rows.x0 > 0).astype(str))
    frame.loc[0, "y"] = "lone"
    words = ("method=blend", *table(tmp_path, frame))
    assert fit(*words, *fewer(*words)).metrics["accuracy"] > 0.85


def test_a_member_that_would_take_too_long_is_left_out(fit, tmp_path):
    words = ("method=blend", *table(tmp_path, noise(90).assign(y=np.arange(90) % 3)))
    fitted = fit(*words, *fewer(*words), "method.widest.forest=35", "method.widest.boosting=36")
    assert fitted.log.fitted["left_out"] == ["forest"]
    assert "forest" not in fitted.model.predictor.members


def test_a_member_that_cannot_work_has_nothing_to_fit_ahead(tmp_path):
    words = ("method=blend", *table(tmp_path, noise(90).assign(y=np.arange(90) % 3)))
    blend = experiment(*words, "method.widest.forest=35")
    method = replace(blend.method, members={"forest": blend.method.members["forest"]})
    (fit_ahead,) = method.independent_fits()
    with prepare(blend) as data:
        assert fit_ahead(SimpleNamespace(blueprint=data.blueprint(blend.trainer))) is None


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("method=logistic", "method=bag"),
        ("method=bag method.base=logistic shift=true", "dataset.test above 0"),
    ],
)
def test_without_test_rows_other_methods_and_corrupted_copies_are_refused(
    fit, tmp_path, overrides, advice
):
    words = table(tmp_path, noise(90).assign(y=np.arange(90) % 2))
    with pytest.raises(UserError, match=advice):
        fit(*overrides.split(), *words)


def test_other_groups_are_other_data_though_no_split_shows_them(tmp_path):
    fingerprints = set()
    for size in (2, 3):
        frame = noise(90).assign(y=np.arange(90) % 2, site=np.arange(90) // size)
        bagged = experiment("method=bag", *table(tmp_path, frame), "dataset.group=site")
        fingerprints.add(bagged.data().fingerprint)
    assert len(fingerprints) == 2


def test_a_score_whose_member_is_left_out_is_refused_before_training(fit, tmp_path):
    words = (
        "method=blend",
        *table(tmp_path, noise(90).assign(y=np.arange(90) % 3)),
        "+method.widest.gp=1",
    )
    scores = ("method.members.gp.ood_score=gp_variance", "method.error_score=gp_variance")
    with pytest.raises(UserError, match="comes from the member gp"):
        fit(*words, *scores)
