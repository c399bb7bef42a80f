"""`choose` takes tuning, a score and a calibrator, as the manual says."""

import json
from pathlib import Path

import pytest

import uqbench
from tests.data.samples import answers, houses, saved
from uqbench.pipeline import comparing
from uqbench.pipeline.experiment import Experiment
from uqbench.results.folder import RunFolder

TABLE = ("dataset=table", "dataset.path=t.csv", "figures=false", "workers=1")


@pytest.fixture
def choose(cli, tmp_path, no_figure_files):
    """Choose among the members of a portfolio in which the forest is refitted, and may be wide."""
    (tmp_path / "mine/method").mkdir(parents=True)

    def run(*overrides, widest=100):
        portfolio = f"""
defaults:
  - /method@members.logistic: logistic
  - /method@members.forest: forest
  - /method@members.boosting: boosting
  - _self_
_target_: uqbench.methods.Blend
name: mine
ood_score: unfamiliarity
members: {{forest: {{trees: 10}}, boosting: {{rounds: 10}}}}
refit: [forest]
widest: {{boosting: {widest}}}
folds: 2
steps: 10
"""
        saved(tmp_path / "mine/method/mine.yaml", portfolio)
        saved(tmp_path / "t.csv", answers(150))
        words = ("--config-dir", "mine", "method=mine", *TABLE, "dataset.label=y", *overrides)
        return cli("choose", *words)

    return run


def choice():
    return json.loads(Path("outputs/chosen/choice.json").read_text())


@pytest.mark.parametrize(
    "more", [(), ("dataset.test=0.2",), ("score=knn",), ("--single", "method=logistic")]
)
def test_tuned_members_give_a_model(choose, more):
    choose("tune.trials=2", "trainer=smoke", *more)
    assert choice()["tuned"]
    assert len(uqbench.load("outputs/chosen").predict(answers(7, seed=1)).labels) == 7


def test_a_target_is_tuned_too(cli, tmp_path):
    saved(tmp_path / "t.csv", houses(120))
    cli(
        "choose",
        *TABLE,
        "dataset.target=price",
        "method=boosting",
        "method.rounds=9",
        "tune.trials=2",
    )
    assert choice()["tuned"]


@pytest.mark.parametrize(
    "held_out", ["dataset.test=0.2", "dataset.cal=0.2", "metrics.max_error=0.3"]
)
def test_no_trial_sees_the_rows_that_the_chosen_model_holds_out(choose, monkeypatch, held_out):
    seen, final, load = set(), [], Experiment.data

    def watched(experiment):
        data = load(experiment)
        if experiment.method.name == "logistic" and not experiment.composed.predicts_out_of_fold:
            if experiment.dataset.inner_fold:
                seen.update(data.splits["train"].ids, data.splits["val"].ids)
        elif experiment.evaluate == "test":
            final[:] = [data]
        return data

    monkeypatch.setattr(Experiment, "data", watched)
    choose("tune.trials=2", held_out)
    name = "test" if "test" in held_out else "cal"
    assert name not in final[0].out_of_fold
    assert len(seen) > 100
    assert not seen & set(final[0].splits[name].ids)


@pytest.mark.parametrize("part", ["score=knn", "score=gen", "calibrator=temperature"])
def test_members_keep_refit_and_widest_under_a_score_or_a_calibrator(choose, monkeypatch, part):
    methods, evaluate = {}, comparing.evaluate

    def watched(experiment, *arguments, **keywords):
        methods[experiment.method.name] = experiment.method
        return evaluate(experiment, *arguments, **keywords)

    monkeypatch.setattr(comparing, "evaluate", watched)
    name = part.partition("=")[2]
    assert f"boosting+{name} would take too long" in " ".join(choose(part, widest=2).out.split())
    assert methods[f"forest+{name}"].refit
    assert not methods[f"logistic+{name}"].refit
    assert methods["mine"].refit == (f"forest+{name}",)
    if part.startswith("score="):
        assert RunFolder(Path("outputs/chosen")).record().ood_score == name
