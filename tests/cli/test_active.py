from pathlib import Path

import pandas as pd
import pytest

from tests.data.samples import answers, points, saved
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


def test_predict_lists_the_rows_to_label_next(cli, labelled):
    cli("method=logistic", *TABLE)
    words = ("predict", only_run().path, saved(Path("new.csv"), points(seed=1)), "--out")
    cli(*words, "all.csv")
    cli(*words, "next.csv", "--most-uncertain", 7, "--by", "entropy")
    highest = pd.read_csv("all.csv").nlargest(7, "score_entropy")
    assert pd.read_csv("next.csv").input.tolist() == highest.input.tolist()
    assert "entropy" in cli(*words, "o.csv", "--most-uncertain", 7, "--by", "x", status=1).message
