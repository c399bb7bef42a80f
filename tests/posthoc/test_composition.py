"""Any method with any score and any calibrator."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

import uqbench
from tests.support import QUICK, ROOT, experiment, fewer, options, runs
from uqbench.core.method import Blueprint
from uqbench.engine.cache import load_state, snapshot
from uqbench.engine.fit import InapplicableError, check, fit
from uqbench.pipeline.evaluate import prepare
from uqbench.posthoc.composed import compose
from uqbench.system.errors import UserError

TINY = ("trainer=smoke", "trainer.max_steps=3", "backbone.width=8", "evaluate=val")
DATA = {
    "classification": ("dataset=two_moons", "dataset.train=150", "dataset.val=20"),
    "regression": ("dataset=sine", "dataset.train=150", "dataset.val=20"),
}
WITHOUT_LINEAR_HEAD = {
    "batch_ensemble", "boosting", "duq", "gvbll", "hetnet", "natpn", "natpn_paper", "postnet",
    "sngp", "vbll", "blend", "blend_networks", "forest", "gp", "table_network", "discriminant",
    "sklearn", "blend_features",
}  # fmt: skip
ON_THE_HEAD = {"vim", "fdbd", "react", "scale"}
FOR_CLASSES = {*ON_THE_HEAD, "gen", "novelty", "matrix"}


@pytest.fixture(scope="module")
def parts():
    scores = [(experiment(f"score={name}").score, None) for name in options("score")]
    return scores + [
        (None, experiment(f"calibrator={name}").calibrator) for name in options("calibrator")
    ]


@pytest.mark.parametrize(
    ("task", "method"), [(task, name) for task in DATA for name in options("method", task)]
)
def test_each_part_fits_any_method_and_loads_or_is_refused_by_name(
    parts, task, method, monkeypatch
):
    words = (f"method={method}", *DATA[task], *TINY)
    configured = experiment(*words, *fewer(*words))
    with prepare(configured) as data:
        inputs = next(data.seen["val"].ordered()).inputs
        base = fit(configured.method, data, configured.trainer, 0).model.predictor
        plain = base(inputs).arrays()
        monkeypatch.setattr(
            type(configured.method), "fit", lambda *_: base
        )  # once serves all parts
        for score, calibrator in parts:
            composed, name = (
                compose(configured.method, score, calibrator),
                (score or calibrator).name,
            )
            is_refused = name in FOR_CLASSES and task == "regression"
            if is_refused or (name in ON_THE_HEAD and method in WITHOUT_LINEAR_HEAD):
                with pytest.raises(InapplicableError, match=f"={name} "):
                    check(composed, data, configured.trainer)
                continue
            check(composed, data, configured.trainer)
            predictor = fit(composed, data, configured.trainer, 0).model.predictor
            loaded = composed.rebuild(Blueprint(data.task, configured.backbone, 0)).eval()
            load_state(loaded, snapshot(predictor))
            with torch.no_grad():
                arrays, again = predictor(inputs).arrays(), loaded(inputs).arrays()
            torch.testing.assert_close(again, arrays)
            assert all(values.isfinite().all() for values in arrays.values())
            if score:
                values = arrays.pop(f"score_{name}")
                assert values.shape == (len(inputs),)
                assert values.std() > 0
                torch.testing.assert_close(arrays, {key: plain[key] for key in arrays})


@pytest.mark.parametrize("name", ["knn", "mahalanobis", "vim", "gen", "fdbd", "react"])
def test_a_preset_is_the_plain_network_with_its_score(fit, name):
    words = (*TINY, "dataset.holdout=[3,4,5,6,7,8,9]")
    preset = fit(f"method={name}", *words)
    composed = fit("method=softmax", f"score={name}", *words)
    np.testing.assert_allclose(
        composed.outputs["val"].scores[name],
        preset.outputs["val"].scores[preset.job.method.ood_score],
        rtol=1e-5,
    )


def test_an_ensembles_score_is_the_mean_of_its_members_and_trees_offer_their_inputs(fit):
    words = (*DATA["classification"], *TINY, "score=knn", "score.k=3")

    def distances(fitted, encode):
        train, val = (
            encode(fitted.model.scaling(torch.tensor(fitted.inputs(name)))).detach()
            for name in ("train", "val")
        )
        return NearestNeighbors(n_neighbors=3).fit(train).kneighbors(val)[0][:, -1]

    trees = fit("method=boosting", *words)
    wanted = distances(trees, lambda inputs: inputs)
    np.testing.assert_allclose(trees.outputs["val"].scores["knn"], wanted, atol=1e-5)
    both = fit("method=ensemble", "method.members=2", *words, "score.normalise=false")
    by_member = [
        distances(both, member.network.encoder) for member in both.model.predictor.base.members
    ]
    np.testing.assert_allclose(both.outputs["val"].scores["knn"], np.mean(by_member, 0), atol=1e-4)


def test_a_sweep_of_parts_trains_each_network_once_and_labels_its_rows(cli):
    words = ("method=softmax,ddu", "score=null,knn", "calibrator=null,temperature", "score.k=3")
    said = cli("-m", *words, *QUICK, "backbone.width=8", "workers=1").out
    records = [run.record() for run in runs()]
    assert sum(record.networks_trained for record in records) == 2
    assert said.count("Leaderboard") == 1
    for label in ("softmax ", "softmax+knn ", "ddu+temperature", "ddu+knn+temperature"):
        assert label in said
    (run,) = (run for run in runs() if run.record().title == "ddu+knn+temperature")
    assert (run.record().ood_score, run.config()["score"]["k"]) == ("knn", 3)
    predicted = uqbench.load(run.path).predict(experiment().data().splits["test"].inputs)
    np.testing.assert_allclose(predicted.probs, run.predictions("test").probs, atol=1e-6)
    np.testing.assert_allclose(
        predicted.scores["knn"], run.predictions("test").scores["knn"], atol=1e-5
    )
    assert "Skipped" in cli("--config-path", run.path).out


def test_scores_are_tuned_on_one_network(cli):
    words = ("method=softmax", "score=knn,mahalanobis", "tune.trials=2", "trainer.lr=0.01")
    cli("-m", *words, "trainer.weight_decay=0", *QUICK, "backbone.width=8", "workers=1")
    chosen = [set(run.config()["tune"]["chosen"]) for run in runs()]
    assert {"score.k"} in chosen
    assert any("score.shrinkage" in names for names in chosen)
    assert len(list(Path("outputs/cache/networks").glob("*.bin"))) == 3 + 1  # folds, and the run


def test_the_documented_score_works_from_a_file_and_from_a_notebook(cli):
    page = (ROOT / "docs/extending.md").read_text()
    files = dict(re.findall(r"`(mine/\S*centroid\.\w+)`\n\n```\w+\n(.*?)```", page, re.DOTALL))
    Path("mine/score").mkdir(parents=True)
    for name, text in files.items():
        Path(name).write_text(text)
    words = ("method=softmax", *QUICK, "backbone.width=8")
    cli("--config-dir", "mine", "score=centroid", *words)
    (run,) = runs()
    with pytest.raises(uqbench.UserError, match="trust"):
        uqbench.load(run.path)
    cell = {"__name__": "__main__"}
    exec(files["mine/centroid.py"], cell)
    (again,) = uqbench.run(*words, "output_dir=other", scores=[cell["Centroid"]]).runs
    predicted = again.load().predict(experiment().data().splits["test"].inputs).scores["centroid"]
    np.testing.assert_allclose(predicted, run.predictions("test").scores["centroid"], rtol=1e-4)


@pytest.mark.parametrize("method", ["ensemble", "sklearn", "blend"])
def test_a_composition_has_the_traits_of_its_base(method):
    configured = experiment(f"method={method}", "score=knn", *DATA["classification"])
    base, composed = configured.method, configured.composed
    for trait in ("trains_network", "training_effort", "reads_originals", "fits_on_folds"):
        assert getattr(composed, trait) == getattr(base, trait), trait
    assert len(composed.independent_fits()) == len(base.independent_fits())
    assert not composed.predicts_out_of_fold  # the score has seen every training row


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("score=knnn", "Did you mean knn?"),
        ("score.k=3", "It belongs to score=knn"),
        ("score=knn score.k=9000", "score.k=9000 exceeds"),
        ("score=knn method.ood_score=entropy", "has no effect"),
        ("calibrator=temperature dataset.val=0", "needs a validation split"),
    ],
)
def test_mistakes_name_their_cause(words, problem):
    with pytest.raises(UserError, match=re.escape(problem)), prepare(experiment(*words.split())):
        pass
