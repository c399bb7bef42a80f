import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import answers, houses, saved
from tests.support import QUICK, experiment, runs
from uqbench.cli import report
from uqbench.config import SUITE_RESULTS
from uqbench.config.suites import read_suite
from uqbench.data.builtin.public_table import FILES
from uqbench.reporting.board import build_boards
from uqbench.reporting.runs import read_runs
from uqbench.reporting.split_metrics import FIGURES, collect_split_metrics, read_split_metrics

SWEEP = ("-m", "suite=data/mine.yaml", *QUICK)
pytestmark = pytest.mark.usefixtures("no_figure_files")


@pytest.fixture
def suite(cli):
    Path("data").mkdir()
    saved(Path("data/one, two.csv"), answers(300))
    saved(Path("data/b.csv"), answers(200, seed=1))
    saved(Path("data/houses.csv"), houses(200))
    Path("data/mine.yaml").write_text(
        "- {path: 'one, two.csv', label: 'y', faults: true, holdout_column: a}\n"
        "- {path: b.csv, label: 'y', faults: true, holdout_column: a}\n"
        "- {path: houses.csv, target: price}\n"
    )


def overall():
    return pd.read_csv("outputs/report/overall.csv").set_index(["goal", "label"])


def test_a_suite_ends_in_a_report_goes_past_what_cannot_run_and_resumes(cli, suite):
    out = cli(*SWEEP, "method=softmax,logistic").out
    assert "Overall, on 2 data sets" in out
    assert len(runs()) == 4
    assert {"probabilities", "ood_near", "ood_far"} <= set(overall().index.get_level_values(0))
    nll = pd.read_csv("outputs/results.csv").pivot(index="dataset", columns="method", values="nll")
    gain = 100 - 100 * np.sqrt((nll.logistic / nll.softmax).prod())
    assert overall().gain["probabilities", "logistic"] == pytest.approx(gain)
    assert "0 finished" in cli(*SWEEP, "method=softmax,logistic").out

    first = runs()[0].record()
    cli(*shlex.split(first.command)[1:], "output_dir=again")
    assert [run.record().metrics for run in runs("again")] == [first.metrics]


def test_the_papers_table_has_data_sets_across_and_compiles(cli, suite):
    cli(*SWEEP, "method=softmax,logistic")
    cli("report", "--columns", "fpr95")
    source = Path("outputs/report/table.tex").read_text()
    assert "FPR95" in source
    assert r"Method & b & one, two & Rank \\" in source
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table"]
    subprocess.run(command, cwd="outputs/report", check=True, capture_output=True)


def test_earlier_results_join_only_runs_on_the_same_examples(cli, suite, monkeypatch):
    cli(*SWEEP, "method=knn,ddu", "output_dir=earlier")
    results = collect_split_metrics(build_boards(read_runs(runs("earlier")).runs))
    pd.DataFrame(result.as_row() for result in results).to_csv("earlier.csv")
    monkeypatch.setattr(report, "SUITE_RESULTS", Path("earlier.csv"))
    cli(*SWEEP, "method=softmax")
    assert "ddu† (published)" in cli("report", "--published").out
    opening = Path("outputs/report/index.html").read_text("utf-8").partition("</header>")[0]
    for term in ("softmax", "published", "†"):
        assert f"<dt>{term}</dt>" in opening
    assert set(overall().loc["probabilities"].index) == {"softmax", "knn", "ddu"}
    rows = overall().loc["probabilities"]
    assert list(rows.index[rows.seconds.notna()]) == list(rows.index[rows.origin.isna()])
    assert set(rows.index[rows.origin == "published"]) == {"knn", "ddu"}
    assert overall().wins["probabilities", "knn"] == 0.5  # its network is that of softmax
    cli(*SWEEP, "method=softmax", "dataset.split_seed=1", "output_dir=other")
    assert "same examples" in cli("report", "other", "--published", status=1).message


def test_each_table_of_the_built_in_suites_has_a_checksum_and_results():
    files = {
        name: [entry["file"] for entry in read_suite(name, None)]
        for name in ("tables", "tables_small", "tables_regression")
    }
    assert set(files["tables_small"]) < set(files["tables"])
    every, results = (
        {*files["tables"], *files["tables_regression"]},
        read_split_metrics(SUITE_RESULTS),
    )
    others = {entry["source"] for name in ("photos", "texts") for entry in read_suite(name, None)}
    assert every | others == {result.dataset for result in results}
    assert every <= set(FILES)
    assert {name for result in results for name in result.values} == set(FIGURES) - {"seconds"}


@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        ("a: 1", (), "needs a list of data sets"),
        ("- {path: none.csv, label: kind}", (), "none.csv"),
        ("- {dataset: digits}", ("dataset=mnist",), "Leave out dataset"),
    ],
)
def test_a_faulty_suite_is_named(cli, content, words, cause):
    Path("s.yaml").write_text(content)
    result = cli("-m", "suite=s.yaml", *words, status=1)
    assert cause in result.out + result.err


def table(file, frame, *more):
    words = ("dataset=table", f"dataset.path='{saved(file, frame)}'", "dataset.label=y")
    return experiment(*words, *more).data()


def test_the_ood_sets_of_a_table_are_what_they_are_called(tmp_path):
    frame = answers(500).round(2)
    data = table(tmp_path / "t.csv", frame, "dataset.faults=true", "dataset.holdout_column=a")
    names = ("train", "test", "ood_range", "ood_wrong_unit", "ood_shuffled")
    train, test, held, wrong, shuffled = (data.splits[name] for name in names)
    assert held.inputs[:, 0].min() > max(train.inputs[:, 0].max(), test.inputs[:, 0].max())
    assert np.array_equal(np.sort(shuffled.inputs, axis=0), np.sort(test.inputs, axis=0))
    assert not np.array_equal(shuffled.inputs, test.inputs)
    known = frame.iloc[train.ids, :3].to_numpy()
    raw = [split.inputs * known.std(axis=0) + known.mean(axis=0) for split in (test, wrong)]
    assert (test.inputs != wrong.inputs).sum(axis=1).tolist() == [1] * len(test)
    is_changed = test.inputs != wrong.inputs
    assert raw[1][is_changed] == pytest.approx(10 * raw[0][is_changed], rel=0.01, abs=0.01)


def test_a_shuffled_row_that_is_a_real_one_is_no_ood_example(tmp_path):
    frame = answers(500)
    frame[list("abc")] = np.where(frame[list("abc")] > 0, "high", "low")
    assert "ood_shuffled" not in table(tmp_path / "t.csv", frame, "dataset.faults=true").splits
