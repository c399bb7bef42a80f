from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import answers, houses, letters, points, saved
from tests.support import only_run, runs
from uqbench.engine import active
from uqbench.pipeline import evaluate

TABLE = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "figures=false")
LEARN = ("-m", "method=logistic", *TABLE, "active.step=30", "workers=1")


@pytest.fixture
def labelled(cli, monkeypatch):
    """The training split of each round."""
    saved(Path("t.csv"), answers())
    seen, fit = [], evaluate.fit

    def noted(method, prepared, *more):
        seen.append(prepared.data.splits["train"])
        return fit(method, prepared, *more)

    monkeypatch.setattr(evaluate, "fit", noted)
    return seen


def test_entropy_picks_rows_at_the_boundary_and_random_picks_run_beside_it(cli, labelled):
    out = cli(*LEARN, "active.budget=80", "active.score=entropy").out
    assert "logistic picks=random" in out
    assert [[row["labels"] for row in run.rounds()] for run in runs()] == [[20, 50, 80]] * 2
    first, _, by_entropy, same, _, at_random = labelled
    assert first.ids.tolist() == same.ids.tolist()
    assert len(set(by_entropy.ids)) == 80
    gaps = [abs(split.inputs[50:, :2].sum(axis=1)).mean() for split in (by_entropy, at_random)]
    assert gaps[0] < gaps[1] / 2


@pytest.mark.parametrize("picker", ["herding", "margin", "badge"])
def test_each_picker_leans_to_the_boundary(evaluated, labelled, picker):
    plan = ("active.budget=140", "active.step=30", f"active.score={picker}")
    evaluated("method=logistic", *plan, "seed=7", data=answers(), label="y")
    assert len(set(labelled[-1].ids)) == 140
    gaps = abs(labelled[-1].inputs[:, :2].sum(axis=1))
    assert gaps[50:].mean() < 0.8 * 2 / np.sqrt(np.pi)  # which is the mean of all rows


@pytest.mark.parametrize("picker", ["herding", "margin", "badge"])
def test_each_picker_serves_a_numeric_target(evaluated, picker):
    plan = ("active.budget=40", "active.step=20", f"active.score={picker}")
    result = evaluated("method=forest", "method.trees=10", *plan, data=houses(200), target="price")
    assert [row["labels"] for row in result.rounds] == [20, 40]


def test_herding_is_the_default_and_goes_on_when_only_copies_are_left(evaluated):
    plan = ("active.budget=60", "active.step=20")
    result = evaluated("method=logistic", *plan, data=letters(300), label="y")
    assert result.record.options["active"]["score"] == active.HERDING
    assert result.model.task.n_train == 60


def test_a_larger_budget_goes_on_and_no_result_is_displaced(cli, labelled):
    cli("method=logistic", *TABLE)
    cli(*LEARN, "active.budget=80", f"active.score={active.RANDOM}")
    labelled.clear()
    cli(*LEARN, "active.budget=110", f"active.score={active.RANDOM}")
    assert list(map(len, labelled)) == [80, 110]
    assert len(runs()) == 3
    assert not Path("outputs/replaced").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["active.budget=10"], "must exceed the 20 labels"),
        (["active.budget=5000"], "600 training examples"),
        (["active.budget=50", "active.score=none"], "is not one of"),
    ],
)
def test_an_impossible_plan_is_refused(cli, labelled, words, cause):
    assert cause in " ".join(cli(*LEARN, *words, status=1).out.split())


def test_predict_lists_the_rows_that_are_likeliest_to_be_wrong(cli, labelled):
    cli("method=logistic", *TABLE)
    words = ("predict", only_run().path, saved(Path("new.csv"), points(seed=1)), "--out")
    cli(*words, "all.csv")
    cli(*words, "next.csv", "--most-uncertain", 7, "--by", "entropy")
    highest = pd.read_csv("all.csv").nlargest(7, "score_entropy")
    assert pd.read_csv("next.csv").input.tolist() == highest.input.tolist()
    assert "entropy" in cli(*words, "o.csv", "--most-uncertain", 7, "--by", "x", status=1).message


def test_most_uncertain_goes_by_the_error_score_and_not_the_ood_score(cli, labelled):
    cli("method=logistic", "score=mahalanobis", *TABLE)
    words = ("predict", only_run().path, saved(Path("new.csv"), points(seed=1)), "--out")
    cli(*words, "all.csv")
    cli(*words, "top.csv", "--most-uncertain", 7)
    highest = pd.read_csv("all.csv").nlargest(7, "score_one_minus_max_prob")
    assert pd.read_csv("top.csv").input.tolist() == highest.input.tolist()
