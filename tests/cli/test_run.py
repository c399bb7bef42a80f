import csv
import errno
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import QUICK, experiment, only_run, options, runs, same_predictions
from uqbench.results.folder import RunFolder


def test_the_plain_command_writes_a_whole_run(process, tmp_path):
    result = process()
    run = only_run(tmp_path / "outputs")
    record = run.record()
    assert (
        run.path.relative_to(tmp_path).as_posix()
        == f"outputs/runs/digits/mlp/ddu-{record.config_id}/seed0"
    )
    assert str(run.path.relative_to(tmp_path)) in result.out
    assert f"{record.metrics['accuracy']:.4f}" in result.out
    assert not result.err  # no progress bar without a terminal, and no warning
    assert {file.relative_to(run.path).as_posix() for file in run.path.rglob("*.*")} == {
        "groups.json",
        *("config.yaml", "metrics.csv", "history.csv", "examples.npz", "model.pt", "run.json"),
        "inputs.json",
        *(f"predictions/{name}.npz" for name in ("val", "cal", "test", "ood_holdout")),
        *(
            f"figures/{name}.png"
            for name in ("training", "reliability", "scores", "most_uncertain")
        ),
    }
    assert record.metrics["accuracy"] > 0.95
    assert record.fitted["jitter"] > 0
    (row,) = csv.DictReader((tmp_path / "outputs/results.csv").read_text().splitlines())
    assert float(row["auroc_holdout"]) == record.metrics["auroc_holdout"] > 0.8


def test_ddu_on_mnist_is_accurate_and_raises_no_doubt(cli, real_data):
    cli("method=ddu", "dataset=mnist", "trainer.epochs=2", "figures=false")
    record = only_run().record()
    assert record.metrics["accuracy"] > 0.96
    assert record.metrics["auroc_fashion_mnist"] > 0.95
    assert record.warnings == []


def test_help_needs_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "uqbench", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "uqbench method=ddu dataset=mnist" in done.stdout
    assert "natpn" in done.stdout
    assert "hydra" in done.stderr
    assert "torch" not in done.stderr


def test_the_seed_decides_the_result_and_a_stored_config_or_command_repeats_it(
    cli, process, tmp_path
):
    cli(*QUICK, "dataset.name='1e3'")
    first = only_run()
    process("--config-path", first.path, "output_dir=again", WANDB_MODE="disabled")
    cli(*shlex.split(first.record().command)[1:], "output_dir=command")
    cli(*QUICK, "seed=1", "output_dir=other")
    assert same_predictions(first, only_run("again"))
    assert only_run("again").record().dataset == "1e3"
    assert same_predictions(first, only_run("command"))
    assert not same_predictions(first, only_run("other"))


@pytest.mark.quick
def test_evaluate_val_touches_no_test_set(cli):
    cli("evaluate=val", *QUICK)
    assert {row.split for row in only_run().metrics()} == {"val", "cal", "ood_holdout"}


def test_the_config_id_follows_only_what_shapes_the_model():
    same = (
        "seed=3 output_dir=x device=cpu figures=false evaluate=val shift=true metrics.bins=5 "
        "method.ood_score=energy wandb.mode=disabled trainer.checkpoint_seconds=1 "
        "trainer.lr=3e-3"
    )
    assert experiment(*same.split()).key.config_id == experiment().key.config_id
    changes = [
        "trainer.lr=0.1",
        "method.coefficient=2",
        "backbone.depth=3",
        "dataset.val=0.2",
        "trainer.precision=bf16",
    ]
    assert (
        len({experiment(change).key.config_id for change in [*changes, "seed=0"]})
        == len(changes) + 1
    )
    assert "compile" not in experiment().identity()["trainer"]  # at a default that changes nothing


@pytest.mark.parametrize(
    "name", [name for name in options("experiment") if name.startswith("tutorial")]
)
def test_each_tutorial_preset_chooses_its_method(name):
    assert experiment(f"experiment={name}").method.name == name.removeprefix("tutorial_")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("method=dud", "ddu"),
        ("trainer.lrr=1", "Did you mean trainer.lr?"),
        ("lr=1", "trainer.lr"),
        ("+lrr=1", "no option lrr"),
        ("trainer.lr=abc", "trainer.lr=abc"),
        ("trainer.lr=true", "a number"),
        ("trainer.lr=nan", "finite"),
        ("trainer.epochs=-1", "greater than or equal to 1"),
        ("method.ood_score=vim", "neg_log_density"),
        ("method.base=ddu", "no option method.base"),
        ("backbone=cnn dataset=two_moons", "needs images"),
        ("dataset.holdout=[12]", "the classes are 0, 1"),
        ("dataset.val=0.9", "nothing to train on"),
        (
            "dataset=mnist dataset.download=false data_dir=nowhere",
            "train-images-idx3-ubyte is missing",
        ),
        ("device=cuda:99", "not available"),
        ("output_dir=file/inside", "Cannot write"),
        ("seed=0,1", "Add -m"),
        ("output_dir=a(b", "two layers of quotes"),
        ("reprot", "Did you mean report?"),
        ("-m method=softmax,ddu method.k=1", "no option method.k"),
        ("-m seed=0,1 trainer.lr=0.1,-1", "trainer.lr=-1"),
        ("-m evaluate=val,test", "share one run folder"),
        ("-m method=hetnet,ddu method.temperature=2", "For ddu, method.temperature=2"),
        ("dataset.label=species", "belongs to dataset=table"),
        ("dataset.holdout=9", "'dataset.holdout=[9]'"),
        ("--method ddu", "method=ddu"),
    ],
)
def test_a_mistake_is_named_before_any_training(cli, arguments, words):
    Path("file").touch()
    assert words in cli(*arguments.split(), status=1).message
    assert not runs()
    assert not Path("outputs/cache").exists()


def test_names_cannot_leave_the_output_folder_or_become_formulas(cli):
    cli(*QUICK, "dataset.name='=1+1/../../x'")
    assert only_run().record().dataset == "=1+1/../../x"
    assert Path("outputs/results.csv").read_text().splitlines()[1].startswith("'=1+1")


def test_figures_can_be_added_later_without_a_rerun(cli):
    command = ("method=softmax", "dataset=two_moons", "trainer=smoke", "figure_grid=20")
    cli(*command, "figures=false")
    assert not only_run().figures_dir.exists()
    assert "Skipped" in cli(*command).out
    assert np.asarray(Image.open(only_run().figures_dir / "maps.png")).std() > 20


def test_a_full_disk_leaves_the_old_result_and_nothing_that_looks_finished(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cli(*QUICK)
    old = only_run().record()
    monkeypatch.setattr(RunFolder, "write_history", full)
    assert "No space left" in cli(*QUICK, "force=true", status=1).message
    assert only_run().record() == old
    monkeypatch.setattr(RunFolder, "write_record", full)
    assert "No space left" in cli(*QUICK, "seed=1", status=1).message
    assert only_run().record() == old


@pytest.mark.parametrize("file", ["model.pt", "predictions/test.npz"])
def test_a_run_with_a_truncated_file_is_redone(cli, file):
    cli(*QUICK)
    (only_run().path / file).write_bytes(b"short")
    assert "Skipped" not in cli(*QUICK).out
    assert (only_run().path / file).stat().st_size > 1000


def test_the_table_and_a_damaged_run_heal(cli):
    cli("-m", "seed=0,1,2", "method=softmax", *QUICK)
    first, second, _ = runs()
    shutil.rmtree(first.path)
    (second.path / "run.json").write_text("{")
    Path("outputs/results.csv").write_bytes(Path("outputs/results.csv").read_bytes()[:20])
    cli("seed=1", "method=softmax", *QUICK)
    assert [
        row["seed"] for row in csv.DictReader(Path("outputs/results.csv").read_text().splitlines())
    ] == ["1", "2"]
    assert json.loads((second.path / "run.json").read_text())["status"] == "finished"


def test_a_run_with_shift_prints_each_level(cli):
    printed = cli("method=softmax", "shift=true", *QUICK).out
    values = {row[:3]: row.value for row in only_run().metrics()}
    (line,) = (line for line in printed.splitlines() if line.startswith("blur"))
    assert line.split()[-3] == f"{values['shift_blur_5', '', 'accuracy']:.3f}"
