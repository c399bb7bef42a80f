import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.data.samples import birds, saved
from tests.report.simulated import fail, store_runs
from tests.support import QUICK, only_run, runs
from uqbench.pipeline import sweep
from uqbench.reporting.labels import Label, Setting, shortened
from uqbench.reporting.metrics import AURC

OUTPUTS = Path("outputs")


@pytest.fixture(autouse=True)
def _without_figure_files(monkeypatch):
    """They take most of a small report's time, and have their own test."""
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)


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
        f"Use close: NLL {float(rows['close']['nll']):.4f}",
        f"to within 0.01: strong ({strong['']:.4f}).",
        "None of these is clearly quicker or smaller than close.",
        f"Clearly behind: softmax ({float(rows['softmax']['nll']):.4f}).",
        "Not tested, for want of seeds: lucky",
        "It beats softmax, the baseline",
        "This rests on 1 to 3 seeds, 400 test examples and 400 OOD inputs.",
    ):
        assert text in page()
        assert text in " ".join(out.split())
    assert "uqbench -m method=strong seed=0,1,2" in page()

    cli("report", "--margin", "nll=1")
    assert {row["nll_standing"] for row in leaderboard()} == {"best", "tied", "untested"}
    assert "margins.nl" in cli("report", "--margin", "nl=1", status=1).message


def test_what_is_no_better_than_chance_is_never_recommended(cli):
    store_runs(OUTPUTS, "softmax", score="energy", skill=1)
    store_runs(OUTPUTS, "less_bad", score="energy")
    out = " ".join(cli("report").out.split())
    ood = out[out.index("Detecting unfamiliar") : out.index("Deferring doubtful")]
    assert "Nothing here does better than chance" in ood
    assert "No better than chance (0.5): softmax" in ood
    assert "Use" not in ood
    assert "beats" not in ood


def test_an_exact_tie_is_shared_and_noise_is_no_win(cli):
    for name in ("softmax", "twin"):
        store_runs(OUTPUTS, name)
    store_runs(OUTPUTS, "noisy", seeds=[5, 6], skill=-0.05)
    out = " ".join(cli("report").out.split())
    assert "softmax and twin share the best mean" in out
    assert "Use softmax for now" in " ".join(cli("report", "--margin", "nll=1e-4").out.split())
    cli("report")
    (noisy,) = (row for row in leaderboard() if row["label"] == "noisy")
    assert noisy["nll_standing"] == "unsettled"
    assert f"Settling it would take {noisy['nll_needs']}." in out
    assert f"**{float(noisy['nll']):.4f}" not in (OUTPUTS / "report/leaderboard.md").read_text(
        "utf-8"
    )


def test_several_data_sets_give_an_overall_ranking(cli):
    for number in range(6):
        skills = {"softmax": 0, "fair": 0.5 + (number == 0), "good": 1}
        for name, skill in (skills | ({"once": 2} if number else {})).items():
            store_runs(OUTPUTS, name, (0,), skill=skill, dataset=f"set{number}", data_seed=number)
    assert "Overall, on 6 data sets" in cli("report").out
    overall = pd.read_csv(OUTPUTS / "report/overall.csv").query("goal == 'probabilities'")
    assert list(overall.label) == ["once", "good", "fair", "softmax"]
    assert list(overall["rank"]) == pytest.approx([9 / 6, 2, 16 / 6, 23 / 6])
    assert list(overall.standing) == ["best", "unsettled", "unsettled", "behind"]
    critical = 2.569 * (4 * 5 / 6 / 6) ** 0.5  # from Demšar's table
    assert overall.high.iloc[1] - overall.low.iloc[1] == pytest.approx(critical, rel=1e-3)
    assert "once has no result on 1 of them" in page()


def test_the_baseline_has_the_default_options_and_equal_warnings_are_merged(cli):
    words = ("-m", "method=softmax", "trainer.lr=1e-9,0.003,2e-9", "seed=0,1", "report=true")
    result = cli(*words, *QUICK)
    assert {row["baseline"] for row in leaderboard()} == {"softmax lr=0.003"}
    warnings = result.err.splitlines()
    assert len(set(warnings)) == len(warnings) < sum(len(run.record().warnings) for run in runs())
    assert "The plain network, with nothing added." in page()
    assert 'href="#board-1-warning-1"' in page()


def test_shift_further_test_sets_and_conformal_sets_are_ranked(cli):
    saved(Path("a.csv"), birds(300))
    saved(Path("b.csv"), birds(90))
    data = ("dataset=table", "dataset.path=a.csv", "dataset.label=kind", "+dataset.shifted.b=b.csv")
    cli("-m", "method=softmax,logistic", *data, "shift=true", "seed=0,1", "report=true", *QUICK)
    board = pd.read_csv("outputs/report/leaderboard.csv").set_index("label")
    rows = pd.DataFrame(row for run in runs()[2:] for row in run.metrics())
    for column, split, metric in (
        ("nll_shift", "shift_", "nll"),
        ("ece_shifted_b", "shifted_b", "ece"),
        ("lac_set_size", "test", "lac_set_size"),
    ):
        found = rows[rows.split.str.startswith(split) & (rows.metric == metric)]
        assert board[column]["softmax"] == pytest.approx(found.value.mean())
        assert "best" in set(board[f"{column}_standing"])
    assert "lac_coverage_standing" not in board


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.12345, "0.1235"),
        (0.000042, "0.000042"),
        (3e-8, "3e-08"),
        (0.99996, "0.999960"),
        (0, "0.0000"),
    ],
)
def test_small_values_keep_their_digits(value, text):
    assert AURC.text(value) == text


def test_a_shortened_label_keeps_what_differs():
    backbone = Setting("backbone.class", "backbone", "custom")
    files = [f"run_2024_epoch_{n}_final.pt" for n in (1, 2)]
    labels = [
        Label(("softmax", backbone, Setting("backbone.checkpoint", "checkpoint", file)))
        for file in files
    ]
    assert shortened([*labels, Label(("ddu",))], 26) == [
        "softmax back…=custom chec…=…h_1_final…",
        "softmax back…=custom chec…=…h_2_final…",
        "ddu",
    ]


def test_one_seed_supports_no_claim(cli):
    store_runs(OUTPUTS, "softmax", seeds=[0])
    store_runs(OUTPUTS, "strong", seeds=[0], skill=2)
    out = cli("report").out
    assert "One seed gives no interval" in out
    assert "*" not in out
    assert "too few seeds" in page()
    assert "Use strong" not in page()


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


def test_a_sweep_ends_with_its_own_leaderboard_and_logs_it_once(cli, monkeypatch):
    logged = []

    class WandbLogger(sweep.WandbLogger):
        def __init__(self, settings, *arguments, job_type):
            super().__init__(settings, *arguments, job_type)
            logged.append((job_type, settings.group))

        def log_table(self, name, columns, rows):
            logged.append([row[columns.index("seeds")] for row in rows])

    monkeypatch.setattr(sweep, "WandbLogger", WandbLogger)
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
    for text in ("earlier", "Decision regions and entropy", "Accuracy under noise"):
        assert text in page()

    monkeypatch.setattr("uqbench.reporting.board.build_boards", lambda *_, **__: 1 / 0)
    assert "ranking them failed" in cli(*command).err


def test_rows_with_parts_are_drawn_apart_and_named_by_their_titles(cli):
    parts = ("score=null,knn", "calibrator=null,temperature", "trainer.lr=1e-9")
    err = cli("-m", "method=softmax", *parts, *QUICK, "workers=1", "report=true").err
    titles = {"softmax", "softmax+knn", "softmax+temperature", "softmax+knn+temperature"}
    assert {(row["label"], row["method"], row["baseline"]) for row in leaderboard()} == {
        (title, "softmax", "softmax") for title in titles
    }
    symbols = dict(re.findall(r'<path d="(M0 0[^"]*)" fill="#\w+"/></svg><span>(.*?)<', page()))
    assert set(symbols.values()) == titles
    for warnings in (err, page().partition('class="warnings"')[2].partition("</ol>")[0]):
        assert set(re.findall(r"softmax[+\w]*", warnings)) == titles
    table = pd.read_csv(OUTPUTS / "results.csv")
    assert set(table["parts"].dropna()) == {"knn", "temperature", "knn+temperature"}
    assert "softmax+knn on digits" in cli("method=softmax", "score=knn", parts[-1], *QUICK).out


def test_methods_that_differ_only_in_their_parts_have_their_training_compared(cli):
    store_runs(OUTPUTS, "ddu", seeds=[0])
    store_runs(OUTPUTS, "ddu", seeds=[0], parts=["knn"], lr=0.5)
    assert "differ in trainer.lr: 0.1 for ddu; 0.5 for ddu+knn" in cli("report").out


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
    x, y = random.normal(size=(800, 4)), (np.arange(800) % 5 == 0).astype(int)
    np.savez("rare.npz", x=x + 1.2 * y[:, None], y=y)
    (tmp_path / "linear.py").write_text("import torch\ndef net(): return torch.nn.Linear(4, 2)")
    for name, odds in {"a": 1.0, "b": 2.0}.items():  # blind, so that any scale of inputs suits them
        torch.save({"weight": torch.zeros(2, 4), "bias": torch.tensor([odds, 0])}, f"{name}.pt")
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
