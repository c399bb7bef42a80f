"""No file that uqbench did not write is replaced or deleted."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import birds, saved
from tests.report.simulated import store_runs
from tests.support import QUICK, ROOT, runs
from uqbench.data.builtin import downloads
from uqbench.results.store import Store
from uqbench.system.errors import UserError

SMALL = ("method=softmax", "dataset=two_moons", *QUICK)
OUTPUTS = Path("outputs")


def plant(*names, text="theirs\n"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return {Path(name): text.encode() for name in names}


def contents(files):
    return {file: file.read_bytes() for file in files if file.is_file()}


def kept():
    return set(contents((OUTPUTS / "replaced").rglob("*")).values())


def test_clean_frees_only_its_own_entries(cli):
    theirs = plant(
        "outputs/runs/events.log",
        "outputs/cache/bert/pytorch_model.bin",
        "outputs/cache/bert/pytorch_model.lock",
        "outputs/cache/bert/download.partial",
        "outputs/cache/networks/best.bin",
        f"outputs/cache/features/{'a' * 32}.bin",
    )
    assert "bert" not in cli("clean").out
    assert contents(OUTPUTS.rglob("*")) == theirs
    cli(*SMALL)
    plant(f"outputs/cache/checkpoints/.{'b' * 32}.bin.12.partial")
    before = contents(OUTPUTS.glob("cache/*/*"))
    assert "Would free" in cli("clean", "--dry-run").out
    assert contents(OUTPUTS.glob("cache/*/*")) == before
    cli("clean")
    left = contents([*theirs, *OUTPUTS.glob("cache/*/*.bin"), *OUTPUTS.glob("cache/*/*.partial")])
    assert left == theirs


def test_an_input_named_results_is_refused_before_training(cli):
    OUTPUTS.mkdir()
    saved(OUTPUTS / "results.csv", birds(90))
    before = contents(OUTPUTS.rglob("*"))
    table = ("dataset=table", "dataset.path=outputs/results.csv", "dataset.label=kind", *QUICK)
    for command in ((), ("-m",), ("choose",)):
        assert "did not write outputs/results.csv" in cli(*command, *table, status=1).message
    assert contents(OUTPUTS.rglob("*")) == before


def test_a_table_that_comes_during_a_run_stays(cli):
    store_runs(OUTPUTS, "softmax", [0])
    theirs = plant("outputs/results.csv", text="dataset,backbone,method,config_id,seed,y\n1,2\n")
    Store(OUTPUTS).refresh_table([])
    assert contents(theirs) == theirs


@pytest.mark.parametrize(
    "save",
    [
        lambda frame: frame.to_csv(sep=";", decimal=",").encode("utf-8-sig"),
        lambda frame: frame.assign(note="mine").to_csv(sep="\t", quoting=1).encode("utf-16"),
        *(lambda frame, n=n: frame.to_csv(index=False).encode()[:n] for n in (0, 9, 70, -30)),
    ],
)
def test_a_table_that_was_saved_again_or_cut_short_is_rebuilt_and_kept(cli, save):
    store_runs(OUTPUTS, "softmax", [0, 1])
    assert not kept()
    edited = save(pd.read_csv(OUTPUTS / "results.csv"))
    (OUTPUTS / "results.csv").write_bytes(edited)
    store_runs(OUTPUTS, "softmax", [2])
    assert list(pd.read_csv(OUTPUTS / "results.csv")["seed"]) == [0, 1, 2]
    assert kept() == {edited} - {b""}


@pytest.mark.parametrize("release", ["format_1", "format_1_extended"])
def test_the_folder_of_an_earlier_release_takes_new_runs(cli, release):
    shutil.copytree(ROOT / "tests/release" / release / "outputs", OUTPUTS)
    count = len(runs())
    store_runs(OUTPUTS, "softmax", [0])
    assert len(pd.read_csv(OUTPUTS / "results.csv")) == count + 1


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("report/index.html", ("report=true",)),
        ("report/table.tex", ("choose",)),
        ("report", ("-m", "report=true")),
        ("chosen/photo.jpg", ("choose",)),
        ("runs", ()),
    ],
)
def test_what_a_last_step_would_replace_is_refused_before_training(cli, name, command):
    theirs = plant(OUTPUTS / name)
    assert "did not write" in cli(*command, *SMALL, status=1).message
    assert contents(OUTPUTS.rglob("*")) == theirs


def test_another_report_stops_only_the_report(cli):
    theirs = plant("outputs/report/leaderboard.md", "outputs/chosen/photo.jpg")
    cli(*SMALL)
    assert "leaderboard.md" in cli("report", status=1).message
    assert contents([*OUTPUTS.glob("report/*"), *OUTPUTS.glob("chosen/*")]) == theirs


def test_a_new_report_drops_its_stale_figures_and_keeps_all_else(cli, monkeypatch):
    def save_plot(plot, folder):
        plant(folder / f"{plot.name}.pdf", folder / f"{plot.name}.png", text=plot.name)

    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", save_plot)
    for method in ("softmax", "other"):
        store_runs(OUTPUTS, method, [0])
    cli("report")
    cli("report")
    assert not kept()
    board, table = OUTPUTS / "report/figures/board-1-toy", OUTPUTS / "report/table.tex"
    theirs = plant(board / "mine.png", OUTPUTS / "report/.table.tex.notes.partial")
    theirs |= contents([shutil.copy(board / "deferral.pdf", board / "deferral-final.pdf")])
    table.write_text(edited := table.read_text().replace("softmax", "Ours"))
    store_runs(OUTPUTS, "softmax", [0], dataset="earlier")  # which renumbers the board
    cli("report")
    assert contents([*board.iterdir(), *OUTPUTS.glob("report/.*")]) == theirs
    assert (OUTPUTS / "report/figures/board-2-toy/deferral.pdf").is_file()
    assert kept() == {edited.encode()}


def test_export_replaces_only_an_unchanged_export(cli):
    export = ("export", "splits", "dataset=two_moons")
    theirs = plant("splits/manifest.json", text='{"name": "app", "splits": {"train": 1}}')
    assert "manifest.json exists" in cli(*export, status=1).message
    assert contents(Path("splits").iterdir()) == theirs

    Path("splits/manifest.json").unlink()
    arrays = {name: np.arange(3) for name in ("inputs", "labels", "ids")}
    np.savez("splits/train.npz", **arrays)
    assert "train.npz exists" in cli(*export, status=1).message
    shutil.copytree(ROOT / "tests/release/format_1/splits", "splits", dirs_exist_ok=True)
    cli(*export)
    assert not Path("splits/ood_holdout.npz").exists()
    np.savez("splits/train.npz", **arrays)
    assert "train.npz exists" in cli(*export, status=1).message
    assert len(np.load("splits/train.npz")["ids"]) == 3


def test_a_download_replaces_only_what_was_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "_download", lambda *_: tmp_path / "published")
    plant(tmp_path / "published", text="1 2 3")
    remote = downloads.Remote(["http://127.0.0.1/a"], f"md5:{hashlib.md5(b'1 2 3').hexdigest()}")
    plant(file := tmp_path / "a.txt", text="1 2")
    remote.fetch(file)
    assert file.read_text() == "1 2 3"
    theirs = plant(file, text="1 2 4")
    with pytest.raises(UserError, match="is not the published file"):
        remote.fetch(file)
    assert contents(theirs) == theirs
