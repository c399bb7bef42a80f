"""`uqbench choose` as it is by default."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.support import QUICK, fewer, runs
from uqbench.results.folder import RunFolder

TABLE = ("dataset=table", "dataset.path=train.csv", "dataset.label=y", "figures=false")
HERE = ("method=logistic,forest", "method.trees=20", "hydra/launcher=basic")
pytestmark = pytest.mark.usefixtures("no_figure_files")


def rows(count, seed, bend=3):
    """A slope over many inputs suits a linear model, and the ring in two others suits trees."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 8)), columns=list("abcdefgh"))
    logits = frame[list("cdefgh")].sum(axis=1) + bend * np.sign(np.hypot(frame.a, frame.b) - 1.2)
    return frame.assign(y=logits + random.logistic(size=count) > 0)


def choice(output_dir="outputs"):
    return json.loads(Path(output_dir, "chosen/choice.json").read_text())


def test_it_blends_its_portfolio_on_all_rows_and_its_figures_hold_on_new_ones(cli):
    rows(700, 0).to_csv("train.csv", index=False)
    (new := rows(4000, 1)).to_csv("new.csv", index=False)
    words = ("choose", *TABLE, *fewer("method=blend"), "method.folds=4")
    printed = " ".join(cli(*words).out.split())
    weights = {member["name"]: member["weight"] for member in choice()["members"]}
    assert (choice()["method"], sum(weights.values())) == ("blend", pytest.approx(1))
    assert {*weights, "blend"} <= {each["label"] for each in choice()["candidates"]}
    assert all(sentence in printed for sentence in choice()["reasons"])
    for part in ("train 700", "the best single method", "as long to predict", "On 700 rows"):
        assert part in printed
    assert "the test split" not in printed
    assert printed.count("(chosen)") == printed.count("blend (chosen)") == 1
    assert "NLL: lower is better." in printed
    assert "“best” has the best mean." in printed
    tested = RunFolder(Path("outputs/chosen")).predictions("test")
    missed = [np.mean(~tested.correct[tested.labels == k]) for k in (0, 1)]
    hardest = f"class is {bool(np.argmax(missed))}, of which it misses {max(missed):.1%}."
    assert choice()["topics"]["Where it is weak"][0].endswith(hardest)
    opening, _ = Path("outputs/report/index.html").read_text("utf-8").split("</header>")
    assert all(part in opening for part in ("It mixes", "On 700 rows", hardest))

    model = uqbench.load("outputs/chosen")
    found = model.predict(new).to_frame()
    nll = -np.log(np.where(new.y, found.prob_True, found.prob_False)).mean()
    assert nll < choice()["test"]["nll"] + 0.03 < 0.55
    covered = [str(y) in members for y, members in zip(new.y, found.conformal_set, strict=True)]
    assert 0.88 < np.mean(covered) < 0.95
    assert 0.02 < found.is_ood.mean() < 0.08
    assert model.predict(new.assign(a=50)).is_ood.all()

    assert model.drift(new).moved == []
    assert "the score unfamiliarity" in model.drift(new.assign(a=3 * new.a)).moved

    before = choice(), [run.record() for run in runs()]
    cli(*words)
    assert (choice(), [run.record() for run in runs()]) == before
    assert not Path("outputs/replaced").exists()


def test_the_order_of_the_members_does_not_move_their_weights(cli):
    (frame := rows(400, 0)).to_csv("train.csv", index=False)
    first = uqbench.choose(*TABLE, *HERE).load().predict(frame).probs
    cli("choose", *TABLE, "method=forest,logistic", *HERE[1:], "metrics.alpha=0.2")
    assert len({member["weight"] for member in choice()["members"]}) == 2
    np.testing.assert_allclose(uqbench.load("outputs/chosen").predict(frame).probs, first)


def test_shuffled_labels_teach_nothing(cli):
    rows(400, 0).assign(y=rows(400, 1).y).to_csv("train.csv", index=False)
    cli("choose", *TABLE, *HERE)
    assert choice()["reasons"][0].startswith("Nothing was learned")
    assert not choice()["is_settled"]


def test_a_blend_that_gains_nothing_gives_way(cli):
    chosen = uqbench.choose(*HERE, "figures=false", data=rows(2500, 0, bend=0), label="y")
    assert (chosen.method, chosen.members) == ("logistic", {"logistic": 1})
    assert set(chosen.leaderboard().label) == {"blend", "logistic", "forest"}
    assert "simpler model is kept" in " ".join(chosen.reasons)


def test_the_scores_follow_the_validation_data_and_never_the_test_set(cli):
    rows(300, 0).to_csv("train.csv", index=False)
    rows(60, 1).drop(columns="y").assign(a=4).to_csv("spare.csv", index=False)
    files = (
        "dataset.test_path=test.csv",
        "+dataset.ood.far=far.csv",
        "+dataset.val_ood.far=spare.csv",
    )
    for turn in (0, 1):
        rows(100, 2).assign(y=rows(100, 2 + turn).y).to_csv("test.csv", index=False)
        (rows(60, 3).drop(columns="y") * (9, 0.1)[turn]).to_csv("far.csv", index=False)
        cli("choose", "--for", "ood", *TABLE, *HERE, *files, f"output_dir=o{turn}")
    first, second = choice("o0"), choice("o1")
    assert (first["method"], first["members"]) == (second["method"], second["members"])
    for ours, theirs in zip(first["candidates"], second["candidates"], strict=True):
        assert (ours["label"], ours["value"]) == (theirs["label"], theirs["value"])
    assert first["test"]["nll"] < second["test"]["nll"]
    assert first["test"]["auroc_far"] > 0.99
    assert "OOD score is unfamiliarity, the best of" in " ".join(first["reasons"])


@pytest.mark.parametrize("is_shifted", [False, True])
def test_the_headline_gives_the_figure_of_a_test_split(cli, is_shifted):
    rows(400, 0).to_csv("train.csv", index=False)
    rows(400, 1, bend=-3 if is_shifted else 3).to_csv("test.csv", index=False)
    cli("choose", *TABLE, *HERE, "dataset.test_path=test.csv")
    headline, weakness = choice()["reasons"][0], choice()["topics"]["Where it is weak"][0]
    assert f"NLL {choice()['test']['nll']:.4f} (" in headline
    (pick,) = (each for each in choice()["candidates"] if each["label"] == choice()["label"])
    assert headline.endswith(f"on the test split, and NLL {pick['value']:.4f} in validation.")
    assert weakness.startswith("It does clearly worse on the test split") == is_shifted


@pytest.mark.parametrize("changed", ["train", "test"])
def test_errors_on_a_test_split_are_not_called_wrong_labels(cli, changed):
    for seed, split in enumerate(["train", "test"]):
        frame = rows(400, seed)
        is_flipped = (frame.index < 40) & (split == changed)
        frame = frame.assign(y=(frame.a > 0) ^ is_flipped, a=frame.a + np.sign(frame.a))
        frame.sample(frac=1, random_state=0).to_csv(f"{split}.csv", index=False)
    cli("choose", *TABLE, *HERE, "dataset.test_path=test.csv")
    assert ("look wrong" in " ".join(choice()["reasons"])) == (changed == "train")


@pytest.mark.parametrize("scenes_per_class", [8, 16])
def test_classes_with_few_scenes_are_not_said_to_have_wrong_labels(cli, scenes_per_class):
    random = np.random.default_rng(0)
    classes = np.arange(20).repeat(scenes_per_class)
    looks = classes.copy()
    looks[::8] = (looks[::8] + random.integers(1, 20, len(looks[::8]))) % 20
    scenes = random.permutation(np.arange(len(classes)).repeat(3))
    frame = pd.DataFrame(random.normal(8 * np.eye(20)[looks[scenes]])).add_prefix("x")
    frame.assign(scene=scenes, y=classes[scenes].astype(str)).to_csv("train.csv", index=False)
    cli("choose", *TABLE, *HERE, "dataset.group=scene")
    assert ("look wrong" in " ".join(choice()["reasons"])) == (scenes_per_class == 16)


def test_without_an_ood_set_to_test_on_the_headline_gives_the_validation_figure(cli):
    rows(300, 0).to_csv("train.csv", index=False)
    rows(60, 1).drop(columns="y").assign(a=4).to_csv("spare.csv", index=False)
    splits = ("dataset.test=0.2", "+dataset.val_ood.far=spare.csv")
    cli("choose", "--single", "--for", "ood", *TABLE, *HERE, *splits)
    assert "AUROC" in choice()["reasons"][0]
    assert "test split" not in choice()["reasons"][0]


def test_a_bound_on_the_error_gets_rows_of_its_own(cli):
    rows(1500, 0).to_csv("train.csv", index=False)
    assert "train 1,350, cal 150" in cli("choose", *TABLE, *HERE, "metrics.max_error=0.3").out
    record = json.loads(Path("outputs/chosen/run.json").read_text())
    assert record["out_of_fold"] == ["test", "val"]
    assert "with 95% confidence errs on at most 30%" in " ".join(choice()["reasons"])


def test_a_member_with_a_score_lends_it_to_a_blend_of_images(cli):
    words = ("method=softmax,ddu", "score=knn", "backbone.width=16", "hydra/launcher=basic")
    chosen = uqbench.choose(*words, *QUICK, "dataset.holdout=[4,5,6,7,8,9]")
    assert set(chosen.leaderboard().label) == {"blend", "softmax+knn", "ddu+knn"}
    images = np.zeros((2, 8, 8), np.uint8)
    stored = uqbench.load(chosen.path).predict(images)
    assert np.array_equal(chosen.load().predict(images).probs, stored.probs)


def test_out_of_time_it_keeps_what_is_fitted(process, tmp_path):
    rows(300, 0).to_csv(tmp_path / "train.csv", index=False)
    process("choose", *TABLE, "--time", "0.1", "workers=1", WANDB_MODE="disabled")
    found = choice(tmp_path / "outputs")
    assert (found["method"], found["is_settled"]) == ("logistic", False)
    assert "There was no time for" in found["reasons"][1]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["backbone=mlp,resffn"], "add --single"),
        (["--time", "9", "tune.trials=2"], "cannot bound the tuning"),
        (["--time", "-1"], "positive number"),
    ],
)
def test_what_a_blend_cannot_do_is_refused_at_once(cli, words, advice):
    rows(100, 0).to_csv("train.csv", index=False)
    assert advice in cli("choose", *TABLE, "method=softmax", *words, status=1).message
    assert not runs()
