import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import QUICK, only_run, runs, same_predictions
from uqbench.data.builtin import digits
from uqbench.engine import loop

SMALL = (*QUICK, "backbone.width=16")


def counts(output_dir="outputs"):
    records = (run.record() for run in runs(output_dir))
    return {r.method: (r.networks_trained, r.networks_reused) for r in records}


def test_methods_share_the_plain_network_and_warm_equals_cold(cli):
    cli("-m", "method=softmax,laplace,natpn,ensemble,swag", *SMALL)
    assert counts() == {
        "softmax": (1, 0),
        "laplace": (0, 1),
        "natpn": (3, 1),
        "ensemble": (4, 1),
        "swag": (1, 1),
    }
    warm = {run.record().method: run for run in runs()}
    assert warm["laplace"].record().seconds["train"] == warm["softmax"].record().seconds["train"]
    assert warm["laplace"].history() == warm["softmax"].history()
    for method in ("laplace", "natpn", "swag"):
        cli(f"method={method}", f"output_dir={method}", *SMALL)
        assert same_predictions(only_run(method), warm[method]), method


def test_neighbouring_seeds_share_no_ensemble_member(cli):
    cli("-m", "method=ensemble", "method.members=3", "seed=0,1,2", *SMALL)
    assert len({stage.key for run in runs() for stage in run.record().stages}) == 9


@pytest.mark.parametrize("kind", ["networks", "features"])
def test_a_damaged_entry_is_rebuilt(cli, kind):
    cli("method=knn", *SMALL)
    shutil.move("outputs/runs", "first")
    (entry,) = Path("outputs/cache", kind).glob("*.bin")
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert "damaged" in cli("method=knn", *SMALL).err
    Path("kept").mkdir()
    shutil.move("first", "kept/runs")
    assert same_predictions(only_run(), only_run("kept"))


@pytest.mark.parametrize(
    ("change", "reason", "reused"),
    [
        ("shift=true", "shift changed", 1),
        ("evaluate=val", "evaluate changed", 1),
        ("method.ood_score=energy", "method.ood_score changed", 1),
        ("metrics.bins=5", "metrics.bins changed", 1),
        ("force=true", "force=true", 0),
    ],
)
def test_a_redone_run_says_why_and_keeps_the_old_one_aside(cli, change, reason, reused):
    cli("method=softmax", *SMALL)
    old = only_run().record()
    assert "Skipped" in cli("method=softmax", *SMALL).out
    assert f"Redoing {old.key}: {reason}." in cli("method=softmax", change, *SMALL).out
    assert only_run().record().redone == [reason]
    assert counts() == {"softmax": (1 - reused, reused)}
    (kept,) = Path("outputs/replaced").rglob("run.json")
    assert type(only_run())(kept.parent).record() == old


def test_a_forced_sweep_retrains_once(cli):
    for _ in range(2):
        cli("-m", "method=softmax,knn", "force=true", *SMALL)
        assert counts() == {"softmax": (1, 0), "knn": (0, 1)}


def test_changed_data_is_never_answered_from_the_cache(cli, monkeypatch):
    cli("method=softmax", *SMALL)
    rows = np.loadtxt(digits._embedded_file(), delimiter=",")
    rows[:, 0] = 1
    np.savetxt("edited.csv", rows, fmt="%d", delimiter=",")
    monkeypatch.setattr(digits, "_embedded_file", lambda: "edited.csv")
    assert "Skipped" not in cli("method=softmax", *SMALL).out
    assert counts() == {"softmax": (1, 0)}


@pytest.mark.parametrize(
    "overrides",
    [
        "method=ddu backbone=cnn trainer.patience=9",
        "method=swag method.samples=2",
        "method=dropout",
        "method=ivon method.samples=2 trainer.average=0.9",
    ],
)
def test_training_continues_from_a_checkpoint_to_the_same_result(cli, monkeypatch, overrides):
    command = (*overrides.split(), *SMALL, "trainer.checkpoint_seconds=0")
    cli(*command, "output_dir=unbroken")
    save = loop.Loop._save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_save", save_and_stop)
        for _ in range(2 + ("swag" in overrides)):
            assert "same command" in cli(*command, status=130).message
    assert not runs()
    torch.manual_seed(1)
    assert "Resuming" in cli(*command).out
    assert same_predictions(only_run(), only_run("unbroken"))
    assert only_run().history() == only_run("unbroken").history()
    assert not list(Path("outputs/cache/checkpoints").iterdir())
