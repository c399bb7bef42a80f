import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.report.simulated import fail, store_runs
from tests.support import QUICK, only_run, runs
from uqbench.pipeline import sweep

OUTPUTS = Path("outputs")


def leaderboard():
    with (OUTPUTS / "report" / "leaderboard.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def page():
    return (OUTPUTS / "report" / "index.html").read_text(encoding="utf-8")


def test_the_report_names_the_leader_its_tie_and_what_is_behind(cli):
    store_runs(OUTPUTS, "softmax")
    store_runs(OUTPUTS, "strong", skill=0.8)
    store_runs(OUTPUTS, "close", skill=0.799)
    store_runs(OUTPUTS, "lucky", seeds=[0], skill=2)
    out = cli("report").out
    assert out.splitlines()[-1] == f"Report: {OUTPUTS / 'report' / 'index.html'}"
    rows = {row["label"]: row for row in leaderboard()}
    standings = {label: row["nll_standing"] for label, row in rows.items()}
    assert standings == {
        "lucky": "untested",
        "strong": "best",
        "close": "tied",
        "softmax": "behind",
    }
    assert rows["lucky"]["nll_low"] == rows["lucky"]["nll_p"] == ""
    strong = {name: float(rows["strong"][f"nll{name}"]) for name in ("", "_low", "_high", "_diff")}
    stored = [run.record() for run in runs()]
    nll = [record.metrics["nll"] for record in stored if record.method == "strong"]
    assert strong["_low"] < strong[""] == pytest.approx(sum(nll) / 3)
    assert strong["_diff"] == pytest.approx(strong[""] - float(rows["softmax"]["nll"]))
    for text in (
        f"strong has the best mean ({strong['']:.4f}), tied with close. Clearly behind: softmax.",
        "Not tested: lucky (lucky shows",
        "Better than softmax: strong and close.",
        "Quickest to predict: lucky and close (about 0.05 ms per input); slowest: softmax",
        "uqbench -m method=strong seed=0,1,2",
    ):
        assert text in page()


def test_one_seed_supports_no_claim(cli):
    store_runs(OUTPUTS, "softmax", seeds=[0])
    store_runs(OUTPUTS, "strong", seeds=[0], skill=2)
    out = cli("report").out
    assert "One seed gives no interval" in out
    assert "*" not in out
    assert "too few seeds" in page()
    assert "leads with" not in page()


def test_rows_of_one_method_are_labelled_by_what_differs(cli):
    store_runs(OUTPUTS, "softmax", lr=0.5, overrides=["trainer.lr=0.5"])
    store_runs(OUTPUTS, "softmax")
    store_runs(OUTPUTS, "ddu", seeds=[0, 1])
    store_runs(OUTPUTS, "ddu", seeds=[2], score="energy")
    assert "differ in trainer.lr: 0.1 for ddu; 0.1 and 0.5 for softmax" in cli("report").out
    assert {(row["label"], row["seeds"], row["baseline"]) for row in leaderboard()} == {
        ("softmax lr=0.1", "3", "softmax lr=0.1"),
        ("softmax lr=0.5", "3", "softmax lr=0.1"),
        ("ddu ood_score=entropy", "2", "softmax lr=0.1"),
        ("ddu ood_score=energy", "1", "softmax lr=0.1"),
    }
    cli("report", "--baseline", "softmax lr=0.5")
    assert leaderboard()[0]["baseline"] == "softmax lr=0.5"
    assert "softmax lr=0.1" in cli("report", "--baseline", "nope", status=1).message


@pytest.mark.parametrize(
    ("change", "title"),
    [({"data_seed": 1}, "(data "), ({"bins": 5}, "(bins=5)"), ({"evaluate": "val"}, "VALIDATION")],
)
def test_runs_on_other_data_or_settings_are_ranked_apart(cli, change, title):
    store_runs(OUTPUTS, "softmax", seeds=[0, 1])
    store_runs(OUTPUTS, "softmax", seeds=[2], **change)
    store_runs(OUTPUTS, "ddu", seeds=[0], **change)
    assert title in cli("report").out
    rows = leaderboard()
    assert sorted(row["seeds"] for row in rows) == ["1", "1", "2"]
    (pooled,) = (row["board"] for row in rows if row["seeds"] == "2")
    assert [row["board"] for row in rows].count(pooled) == 1


def test_damaged_and_failed_runs_are_named_and_the_rest_reported(cli):
    good, *bad = store_runs(OUTPUTS, "softmax", seeds=range(6))
    (bad[0].path / "run.json").write_text("{")
    (bad[1].path / "predictions" / "test.npz").write_bytes(b"PK\3\4")
    (bad[2].path / "predictions" / "ood_far.npz").unlink()
    shutil.copy(good.path / "predictions" / "test.npz", bad[3].path / "predictions")
    fail(bad[4])
    shutil.copytree(good.path, good.path.with_name("seed0 copy"))
    (store_runs(OUTPUTS, "ddu")[0].path / "examples.npz").write_text("broken")
    err = cli("report").err
    for text in (*(str(run.path) for run in bad[:4]), "It diverged", "a copy", "figures for ddu"):
        assert text in err
        assert text in page()
    assert {row["label"]: row["seeds"] for row in leaderboard()} == {"softmax": "1", "ddu": "3"}


def test_an_empty_folder_gives_a_message(cli):
    assert "no finished runs in nowhere" in cli("report", "nowhere", status=1).message
    assert not Path("nowhere").exists()


def test_the_leaderboard_fits_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    store_runs(OUTPUTS, "softmax")
    store_runs(OUTPUTS, "mahalanobis", skill=0.5)
    out = cli("report").out
    assert max(map(len, out.splitlines())) <= 80
    assert "1,234" in out


def test_stored_results_are_read_and_imported_without_torch(tmp_path):
    store_runs(tmp_path / OUTPUTS, "softmax")
    script = """
import sys
from uqbench.cli import compare, export, report, score
report.main([]), compare.main(["outputs", "outputs"]), export.main(["splits", "dataset=two_moons"])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


def test_a_sweep_ends_with_its_own_leaderboard_and_mirrors_it_once(cli, monkeypatch):
    logged = []

    class Mirror(sweep.Mirror):
        def __init__(self, settings, *arguments, job_type):
            super().__init__(settings, *arguments, job_type)
            logged.append((job_type, settings.group))

        def log_table(self, name, columns, rows):
            logged.append([row[columns.index("seeds")] for row in rows])

    monkeypatch.setattr(sweep, "Mirror", Mirror)
    store_runs(OUTPUTS, "earlier")
    command = ("-m", "method=softmax", "dataset=two_moons", "seed=0,1", "shift=true", *QUICK)
    first = cli(*command, "wandb.group=mine").out
    assert "Leaderboard: two_moons" in first
    assert "earlier" not in first
    assert not (OUTPUTS / "report").exists()

    again = cli(*command, "report=true").out
    assert logged == [("leaderboard", "mine"), [2]]
    assert again.count("Leaderboard") == 1
    assert again.splitlines()[-1].endswith("index.html")
    for text in ("earlier", "Decision regions and entropy", "accuracy under noise"):
        assert text in page()

    monkeypatch.setattr("uqbench.report.board.build_boards", lambda _: 1 / 0)
    assert "ranking them failed" in cli(*command).err


def test_ensembles_are_labelled_by_their_base(cli):
    bases = ("method.base=softmax,knn", "method.base.k=1,2", "method.members=2")
    cli("-m", "method=ensemble", *bases, "trainer=smoke", "figures=false", "report=true")
    assert {row["label"] for row in leaderboard()} == {
        "ensemble base=softmax",
        "ensemble base=knn k=1",
        "ensemble base=knn k=2",
    }


def test_backbones_checkpoints_and_trees_meet_on_one_leaderboard(cli, tmp_path):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(400, 4)), (np.arange(400) % 5 == 0).astype(int)
    np.savez("rare.npz", x=x + y[:, None], y=y)
    (tmp_path / "linear.py").write_text("import torch\ndef net(): return torch.nn.Linear(4, 2)")
    for name in "ab":
        torch.save(torch.nn.Linear(4, 2).state_dict(), f"{name}.pt")
    common = ("-m", "dataset=arrays", "dataset.path=rare.npz", "seed=0,1", *QUICK)
    cli(*common, "method=softmax,boosting", "backbone=mlp,identity")
    cli(*common, "method=boosting", "backbone=resffn")
    cli(
        *common,
        "method=softmax",
        "backbone=custom",
        "backbone.network=linear.net",
        "backbone.weights=a.pt,./b.pt",
    )
    assert cli("report").out.count("Leaderboard:") == 1
    board = pd.read_csv("outputs/report/leaderboard.csv").set_index("label")
    assert sorted(board.index) == [
        "boosting",
        "softmax backbone=custom checkpoint=a.pt",
        "softmax backbone=custom checkpoint=b.pt",
        "softmax backbone=identity",
        "softmax backbone=mlp",
    ]
    trees = board.loc["boosting"]
    for name in ("class_auroc", "average_precision", "balanced_accuracy", "recall_1"):
        assert 0.3 < trees[f"{name}_low"] < trees[name] < trees[f"{name}_high"] < 1


def test_an_option_that_is_switched_off_shows_in_its_label(cli):
    cli("-m", "method=mahalanobis", "method.normalise=true,false", *QUICK, "report=true")
    labels = pd.read_csv("outputs/report/leaderboard.csv")["label"]
    assert set(labels) == {"mahalanobis normalise=true", "mahalanobis normalise=false"}


def test_abstention_is_ranked_by_the_score_for_errors(cli):
    for score in ("one_minus_max_prob", "neg_log_density"):
        chosen = [] if score == "one_minus_max_prob" else [f"method.error_score={score}"]
        cli("method=ddu", *QUICK, *chosen, "report=true")
        aurc = {row.score: row.value for row in only_run().metrics() if row.metric == "aurc"}
        assert len(set(aurc.values())) == len(aurc)
        assert only_run().record().metrics["aurc"] == aurc[score]
        assert pd.read_csv("outputs/report/leaderboard.csv")["aurc"][0] == pytest.approx(
            aurc[score]
        )
    assert "not a score of ddu" in cli("method.error_score=vim", status=1).message
