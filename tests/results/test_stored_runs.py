"""Run folders that were damaged, edited, or sent by a stranger."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import uqbench
from tests.support import QUICK, ROOT, only_run, runs, same_predictions

SMALL = ("method=softmax", "backbone.width=64", *QUICK)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def without(run, key):
    record = json.loads((run.path / "run.json").read_text())
    del record[key]
    (run.path / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    "target",
    ["methods.Softmax", "backbones.MLP", "data.Digits"],
)
def test_repeating_a_run_imports_its_code_only_with_trust(cli, monkeypatch, target):
    cli(*SMALL)
    run, (package, name) = only_run().path.resolve(), target.split(".")
    (run / "planted.py").write_text(f"open('ran', 'w')\nfrom uqbench.{package} import {name}")
    edit(run / "config.yaml", f"uqbench.{target}", f"planted.{name}")
    monkeypatch.chdir(run)
    for more in ([], ["--cfg", "job"], ["-m"], ["--config-dir", "."]):
        assert "--trust-code" in cli("--config-path", ".", *more, status=1).message
    assert not Path("ran").exists()
    cli("--config-path", ".", "--trust-code")
    assert Path("ran").exists()
    assert "--trust-code" in only_run().record().command


def test_stored_text_stays_text_and_hydras_own_keys_are_ignored(cli, monkeypatch):
    monkeypatch.setenv("SECRET", "leaked")
    text = "${oc.env:SECRET}"
    cli(*SMALL, f"dataset.name='\\{text}'", f"wandb.tags=['\\{text}']", "figures=true")
    with (only_run().path / "config.yaml").open("a") as file:
        file.write("hydra: {searchpath: ['pkg://this']}\ndefaults: [missing]\n")
    printed = cli("--config-path", only_run().path, "figures=false", "output_dir=again").out
    printed += cli("--config-path", only_run().path, "--cfg", "job", "--resolve").out
    again = only_run("again")
    assert again.record().dataset == again.config()["wandb"]["tags"][0] == text
    assert "leaked" not in printed
    assert "Zen" not in printed
    assert same_predictions(only_run(), again)
    assert not again.figures_dir.exists()


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_model_with_zeroed_bytes_is_named_as_damaged_and_redone(cli, has_checksums):
    cli(*SMALL)
    if not has_checksums:  # as release 951dc97 stored it
        without(only_run(), "checksums")
    assert "Skipped" in cli(*SMALL).out
    with only_run().model_file.open("r+b") as file:
        file.seek(8000)
        file.write(bytes(4096))
    with pytest.raises(uqbench.UserError, match=r"model\.pt is damaged"):
        uqbench.load(only_run().path)
    assert "model.pt is missing or damaged" in cli(*SMALL).out
    assert uqbench.load(only_run().path).predict(np.zeros((1, 8, 8), np.uint8))


def test_a_broken_record_is_redone_and_the_table_is_rebuilt_without_copies(cli):
    cli("-m", *SMALL, "seed=0,1,2")
    wanted = pd.read_csv("outputs/results.csv")[["seed", "nll"]]
    first, second, _ = runs()
    without(second, "fingerprints")
    shutil.copytree(first.path, first.path.with_name("seed0 copy"))
    edit(Path("outputs/results.csv"), str(runs()[-1].record().metrics["nll"]), "0.001")
    assert "1 finished, 1 skipped" in cli("-m", *SMALL, "seed=0,1").out
    assert pd.read_csv("outputs/results.csv")[["seed", "nll"]].equals(wanted)


def test_a_table_that_another_program_holds_costs_only_a_warning(cli, monkeypatch):
    cli(*SMALL)
    replace = Path.replace

    def refusing(path, target):
        if Path(target).name == "results.csv":
            raise PermissionError(13, "Permission denied")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refusing)
        result = cli("-m", *SMALL, "trainer.lr=0.1")
    assert "1 finished" in result.out
    assert "results.csv could not be updated" in result.err
    cli(*SMALL)
    assert len(pd.read_csv("outputs/results.csv")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_rerun_mends_a_break_at_any_file_operation():
    """A seeded sample. The benchmark tries all."""
    command = [sys.executable, "-m", "scripts.bench.faults"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"SAMPLE": "8"}, capture_output=True, text=True
    )
    assert done.stdout.count("8 of 8 breaks mended") == 2, done.stdout + done.stderr


def test_clean_frees_the_longest_unused_first_and_spares_results_and_what_is_in_use(cli):
    cli("-m", *SMALL, "seed=0,1,2")
    cli(*SMALL, "shift=true")  # uses seed 0's network again, and replaces its run
    files = [Path(f"outputs/cache/networks/{run.record().stages[0].key}.bin") for run in runs()]
    results = {file: file.read_bytes() for file in Path("outputs").glob("r*/**/*.*[a-z]")}
    assert "replaced" in cli("clean", "--dry-run").out
    assert all(map(Path.exists, files))
    cli("clean", "--keep", f"{2.5 * files[0].stat().st_size / 1000}KB")
    assert [file.exists() for file in files] == [True, False, True]
    with FileLock(files[2].with_suffix(".lock")):
        assert "Kept 1 file in use" in cli("clean", "outputs").out
    assert [file.exists() for file in files] == [False, False, True]
    assert results == {file: file.read_bytes() for file in Path("outputs").glob("r*/**/*.*[a-z]")}
    assert "not an output folder" in cli("clean", ".", status=1).message
