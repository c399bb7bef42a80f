import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.support import QUICK, only_run, runs

HERE = ("hydra/launcher=basic", "backbone.width=16", *QUICK)
TABLE = ("dataset=table", "dataset.path=train.csv", "dataset.label=y")
pytestmark = pytest.mark.usefixtures("no_figure_files")


def rings(count, seed):
    """The class is far from the centre or near it, which no line can tell."""
    points = np.random.default_rng(seed).normal(size=(count, 2))
    return pd.DataFrame(points, columns=["a", "b"]).assign(y=np.hypot(*points.T) > 1.2)


def choice(output_dir="outputs"):
    return json.loads(Path(output_dir, "chosen/choice.json").read_text())


def ranking(choice):
    return [(row["label"], row["value"], row["standing"]) for row in choice["candidates"]]


def test_single_keeps_the_best_member_and_stores_only_that(cli):
    rings(400, 0).to_csv("train.csv", index=False)
    words = ("choose", "--single", *TABLE, "method=boosting,logistic", "method.rounds=30", *HERE)
    printed = " ".join(cli(*words).out.split())
    assert choice()["method"] == "boosting"
    standings = {candidate["label"]: candidate["standing"] for candidate in choice()["candidates"]}
    assert standings == {"boosting": "best", "logistic": "behind"}
    assert all(sentence in printed for sentence in choice()["reasons"])
    assert choice()["reasons"][0] in Path("outputs/report/index.html").read_text("utf-8")
    assert only_run().record().metrics == choice()["test"]
    new = rings(400, 1)
    assert (uqbench.load("outputs/chosen").predict(new).labels == new.y).mean() > 0.9

    before = choice(), only_run().record()
    cli(*words)
    assert (choice(), only_run().record()) == before
    assert not Path("outputs/replaced").exists()
    cli("choose", "--single", *TABLE, "method=logistic", *HERE)
    assert choice()["method"] == "logistic"
    (earlier,) = Path("outputs/replaced").glob("chosen-*/choice.json")
    assert json.loads(earlier.read_text()) == before[0]


def test_single_chooses_among_settings_of_one_method(cli):
    rings(300, 0).to_csv("train.csv", index=False)
    cli("choose", "--single", *TABLE, "method=boosting", "method.rounds=1,40", *HERE)
    assert len(choice()["candidates"]) == 2
    assert only_run().config()["method"]["base"]["rounds"] == 40


@pytest.mark.parametrize("goal", ["probabilities", "ood"])
def test_other_test_labels_and_ood_inputs_change_neither_values_nor_choice(cli, goal):
    rings(200, 0).to_csv("train.csv", index=False)
    (rings(60, 1).drop(columns="y") + 4).to_csv("spare.csv", index=False)
    files = (
        "dataset.test_path=test.csv",
        "+dataset.ood.far=far.csv",
        "+dataset.val_ood.far=spare.csv",
    )
    found = []
    for turn in (0, 1):
        test = rings(100, 2)
        test.assign(y=test.y ^ bool(turn)).to_csv("test.csv", index=False)
        (rings(60, 3).drop(columns="y") * (9, 0.1)[turn]).to_csv("far.csv", index=False)
        words = (
            "method=logistic,boosting",
            "method.rounds=9",
            "tune.trials=2",
            f"output_dir=o{turn}",
        )
        cli("choose", "--single", "--for", goal, *TABLE, *files, *words, *HERE)
        stored = sorted(Path(f"o{turn}/tuning").rglob("*.json"))
        trials = [
            trial | {"invocation": ""} for own in stored for trial in json.loads(own.read_text())
        ]
        found.append((choice(f"o{turn}"), trials))
    (first, first_trials), (second, second_trials) = found
    assert first_trials == second_trials != []
    assert (first["method"], first["tuned"]) == (second["method"], second["tuned"])
    assert ranking(first) == ranking(second)
    for name in ("nll", "auroc_far"):
        assert first["test"][name] != second["test"][name]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--for", "ood"], "+dataset.val_ood.NAME=PATH"),
        (["--for", "ood", "+dataset.ood.far=train.csv"], "kept for the final test"),
        (["+dataset.ood.a=train.csv", "+dataset.val_ood.b=./train.csv"], "also an OOD test set"),
        (["dataset.folds=3"], "cross-validates by itself"),
        (["seed=0,1"], "one seed"),
    ],
)
def test_what_cannot_lead_to_a_decision_is_refused_at_once(cli, words, advice):
    rings(100, 0).to_csv("train.csv", index=False)
    for way in (["--single"], []):
        assert advice in cli("choose", *way, *TABLE, "method=softmax", *words, status=1).message
    assert not runs()


def test_from_python_with_candidates_that_do_not_apply(cli):
    words = ("method=glob([softmax,boosting,knn])", *HERE)
    chosen = uqbench.choose(*words, goal="ood", single=True)
    board = chosen.leaderboard().set_index("label")
    assert set(board.index) == {"softmax", "knn"}
    assert chosen.method == board.auroc_holdout.idxmax()
    images = np.zeros((2, 8, 8), np.uint8)
    stored = uqbench.load(chosen.path).predict(images)
    assert np.array_equal(chosen.load().predict(images).probs, stored.probs)
    with pytest.raises(uqbench.UserError, match="not one of"):
        uqbench.choose(goal="speed")


MORTAL = """
import os, signal
from dataclasses import dataclass
from pathlib import Path
from uqbench.methods.boosting import Boosting

@dataclass(frozen=True, kw_only=True)
class Mortal(Boosting):
    def check(self, blueprint):
        if kills := int(Path("kills").read_text()):
            Path("kills").write_text(str(kills - 1))
            os.kill(os.getpid(), signal.SIGKILL)
        super().check(blueprint)
"""


@pytest.mark.parametrize("kills", [1, 99])
def test_a_killed_candidate_is_tried_again_and_else_named(cli, kills):
    rings(400, 0).to_csv("train.csv", index=False)
    Path("mine/method").mkdir(parents=True)
    Path("mine/mortal.py").write_text(MORTAL)
    Path("mine/method/mortal.yaml").write_text(
        "{defaults: [boosting, _self_], _target_: mortal.Mortal, name: mortal}"
    )
    Path("kills").write_text(str(kills))
    words = ("--config-dir", "mine", *TABLE, "method=mortal,logistic", "method.rounds=30", *QUICK)
    cli("choose", "--single", *words, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    is_named = [
        "mortal failed" in text
        for text in (str(choice()["reasons"]), Path("outputs/report/index.html").read_text("utf-8"))
    ]
    found = choice()["method"], choice()["is_settled"], is_named
    assert found == (
        ("mortal", True, [False] * 2) if kills == 1 else ("logistic", False, [True] * 2)
    )
