"""The script behind the CIFAR-10 tables, on small generated files."""

import subprocess
from types import SimpleNamespace

import pytest
from scipy.stats import ttest_rel

from scripts import cifar
from scripts.kept_rows import KeptRows
from tests.data.builtin.files import write_all
from uqbench.api.jobs import job_from

TINY = ("backbone.widths=[4,4]", "trainer.max_steps=2", "dataset.download=false")


def test_every_row_has_a_run_folder_of_its_own_unless_it_only_reads_another_score():
    rows = [row for row in cifar.ROWS if not row.score]
    assert len({job_from(row.command(0, ())).key for row in rows}) == len(rows)


def test_finished_runs_are_kept_and_only_the_others_are_repeated(cli, tmp_path, monkeypatch):
    commands = []

    def run_here(command, **_):
        commands.append(command)
        if len(commands) == 2:
            return SimpleNamespace(returncode=1)
        return SimpleNamespace(returncode=cli(*command[3:]).status)

    monkeypatch.setattr(
        cifar, "subprocess", SimpleNamespace(run=run_here, STDOUT=subprocess.STDOUT)
    )
    kept = KeptRows(tmp_path / "kept.csv", cifar.KEPT.columns, cifar.KEPT.key)
    rows = [
        cifar.Row("plain", ("method=softmax",), [0]),
        cifar.Row("energy", ("method=softmax",), [0], "energy"),
    ]
    overrides = (*TINY, f"data_dir={write_all(tmp_path / 'data')}")

    assert cifar.run_missing(rows, kept, tmp_path / "out", 1, overrides) == ["energy with seed 0"]
    assert cifar.run_missing(rows, kept, tmp_path / "out", 1, overrides) == []
    assert len(commands) == 3
    energy, plain = kept.read()
    assert energy["nll"] == plain["nll"]
    assert energy["auroc_near"] != plain["auroc_near"]
    assert (energy["published_auroc_near"], plain["published_auroc_near"]) == ("", "0.8803")
    near = (float(plain["auroc_cifar100"]) + float(plain["auroc_tiny_imagenet"])) / 2
    assert float(plain["auroc_near"]) == pytest.approx(near, abs=1e-4)
    assert all(plain[name] for name in ("auroc_mnist", "fpr95_near", "fpr95_mnist", "ece"))


def test_the_noisy_labels_table_has_standard_errors_and_a_paired_interval():
    accuracies = [0.80, 0.82, 0.81], [0.81, 0.84, 0.84]
    kept = [
        dict.fromkeys(("accuracy", "nll", "ece"), str(value))
        | {"label": row.label, "seed": str(seed), "departures": ""}
        for row, values in zip(cifar.NOISY, accuracies, strict=True)
        for seed, value in enumerate(values)
    ]
    low, high = ttest_rel(*reversed(accuracies)).confidence_interval()
    text = cifar.tables(kept)["cifar_noisy"]
    assert "0.830<sub>10</sub>" in text
    assert f"+0.020 ({low:+.3f} to {high:+.3f})" in text
