"""The command `uqbench report`, and the leaderboard that ends a sweep."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.report.simulated import fail, store_runs
from tests.support import QUICK, runs
from uqbench.pipeline import sweep

OUTPUTS = Path("outputs")


@pytest.fixture(autouse=True)
def _without_figure_files(monkeypatch):
    """Skip the PDF and PNG files, which are slow and have their own test."""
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
        "It beats softmax, the baseline",
        "Of the best and the tied, the cheapest is named.",
        f"off by about {100 * float(rows['close']['ece']):.1f} points",
        "This rests on 1 to 3 seeds, 400 test examples and 400 OOD inputs.",
    ):
        assert text in page()
        assert text in " ".join(out.split())
    assert len(out.partition("Probabilities to rely on")[2].splitlines()) < 16
    details = page().partition("<summary>More</summary>")[2].partition("</details>")[0]
    for text in (
        f"to within 0.01: strong ({strong['']:.4f}).",
        "None of these is clearly quicker or smaller than close.",
        f"Clearly behind: softmax ({float(rows['softmax']['nll']):.4f}).",
        "Not tested, for want of seeds: lucky",
    ):
        assert text in details
    assert "uqbench -m method=strong seed=0,1,2" in page()

    cli("report", "--margin", "nll=1", "--baseline", "close")
    assert {row["baseline"] for row in leaderboard()} == {"close"}
    assert {row["nll_standing"] for row in leaderboard()} == {"best", "tied", "untested"}
    assert "margins.nl" in cli("report", "--margin", "nl=1", status=1).message
    assert "strong" in cli("report", "--baseline", "nope", status=1).message


def test_several_data_sets_are_ranked_in_the_terminal_the_page_and_a_file(cli):
    for number in range(3):
        skills = {"softmax": 0, "once": 2} if number else {"softmax": 0}
        for name, skill in skills.items():
            store_runs(OUTPUTS, name, [0], skill=skill, dataset=f"set{number}", data_seed=number)
    assert "Overall, on 3 data sets" in cli("report").out
    overall = pd.read_csv(OUTPUTS / "report/overall.csv").query("goal == 'probabilities'")
    assert list(overall.label) == ["once", "softmax"]
    assert list(overall["rank"]) == pytest.approx([4 / 3, 5 / 3])
    assert list(overall.standing) == ["best", "unsettled"]
    assert (overall.low <= overall["rank"]).all()
    assert (overall["rank"] <= overall.high).all()
    assert "once has no result on 1 of them" in page()


def test_the_baseline_has_the_default_options_and_equal_warnings_are_merged(cli):
    words = ("-m", "method=softmax", "trainer.lr=1e-9,0.003,2e-9", "seed=0,1", "report=true")
    result = cli(*words, *QUICK)
    assert {row["baseline"] for row in leaderboard()} == {"softmax lr=0.003"}
    warnings = result.err.splitlines()
    assert len(set(warnings)) == len(warnings) < sum(len(run.record().warnings) for run in runs())
    assert "The plain network, with nothing added." in page()
    assert 'href="#board-1-warning-1"' in page()


def test_one_seed_gets_no_mark(cli):
    store_runs(OUTPUTS, "softmax", seeds=[0])
    store_runs(OUTPUTS, "strong", seeds=[0], skill=2)
    out = cli("report").out
    assert "One seed gives no interval" in out
    assert "*" not in out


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
        def __init__(self, settings, output_dir, name, config, sweep, job_type):
            super().__init__(settings, output_dir, name, config, sweep, job_type)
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
