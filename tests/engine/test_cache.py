"""What is reused from the cache, and that reuse and resuming change no result."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import QUICK, experiment, fewer, only_run, runs
from uqbench.data.builtin import digits
from uqbench.engine import loop
from uqbench.engine.cache import FolderCache, MemoryCache
from uqbench.pipeline.evaluate import evaluate

SMALL = (*QUICK, "backbone.width=16")


def counts():
    records = (run.record() for run in runs())
    return {r.method: (r.networks_trained, r.networks_reused) for r in records}


def assert_same_predictions(first, second):
    assert first.predictions.keys() == second.predictions.keys()
    for split, outputs in first.predictions.items():
        np.testing.assert_array_equal(outputs.log_probs, second.predictions[split].log_probs)
        np.testing.assert_equal(dict(outputs.scores), dict(second.predictions[split].scores))


def small(method, *overrides):
    options = (f"method={method}", *SMALL, "examples=false")
    return experiment(*options, *fewer(*options), *overrides)


def test_methods_share_the_plain_network_and_warm_equals_cold():
    cache = MemoryCache()
    methods = ("softmax", "laplace", "natpn", "ensemble", "swag")
    warm = {method: evaluate(small(method), cache) for method in methods}
    records = {method: result.record for method, result in warm.items()}
    assert {method: (r.networks_trained, r.networks_reused) for method, r in records.items()} == {
        "softmax": (1, 0),
        "laplace": (0, 1),
        "natpn": (3, 1),
        "ensemble": (1, 1),
        "swag": (1, 1),
    }
    assert records["laplace"].seconds["train"] == records["softmax"].seconds["train"]
    assert warm["laplace"].history == warm["softmax"].history
    for method in ("laplace", "natpn", "swag"):
        assert_same_predictions(evaluate(small(method), MemoryCache()), warm[method])


def test_neighbouring_seeds_share_no_ensemble_member(evaluated):
    options = ("method=ensemble", "method.members=3", "trainer.max_steps=1", *SMALL)
    results = [evaluated(*options, f"seed={seed}") for seed in range(3)]
    assert len({stage.key for result in results for stage in result.record.stages}) == 9


def test_an_ensemble_of_consecutive_seeds_reuses_their_networks_and_runs_once_for_them(cli):
    methods = ("method=softmax,ensemble", "+for_method.ensemble={members:2,consecutive_seeds:true}")
    cli("-m", *methods, "seed=0,1,2,3", "trainer.max_steps=1", "figures=false", *SMALL)
    keys = {
        (record.method, record.seed): [stage.key for stage in record.stages]
        for record in (run.record() for run in runs())
    }
    assert len(keys) == 6
    for seed in (0, 2):
        assert keys["ensemble", seed] == keys["softmax", seed] + keys["softmax", seed + 1]


@pytest.mark.parametrize("kind", ["networks", "features"])
def test_a_damaged_entry_is_rebuilt(tmp_path, capsys, kind):
    cache = FolderCache(tmp_path)
    first = evaluate(small("knn"), cache)
    (entry,) = (tmp_path / kind).glob("*.bin")
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert_same_predictions(evaluate(small("knn"), cache), first)
    assert "damaged" in capsys.readouterr().err
    assert entry.read_bytes() != content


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
    rows = np.loadtxt(digits._file_in_scikit_learn(), delimiter=",")
    rows[:, 0] = 1
    np.savetxt("edited.csv", rows, fmt="%d", delimiter=",")
    monkeypatch.setattr(digits, "_file_in_scikit_learn", lambda: Path("edited.csv"))
    assert "Skipped" not in cli("method=softmax", *SMALL).out
    assert counts() == {"softmax": (1, 0)}


def stop_at_each_checkpoint(patch):
    save = loop.Loop._save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    patch.setattr(loop.Loop, "_save", save_and_stop)


@pytest.mark.parametrize(
    ("overrides", "n_stops"),
    [
        ("method=ddu backbone=cnn backbone.channels=4 trainer.patience=9", 2),
        ("method=swag method.samples=2", 3),  # the last is in its second stage
        ("method=dropout method.samples=2", 2),
        ("method=ivon method.samples=2 trainer.average=0.9", 2),
    ],
)
def test_training_continues_from_a_checkpoint_to_the_same_result(
    tmp_path, monkeypatch, capsys, overrides, n_stops
):
    asked = experiment(*overrides.split(), *SMALL, "trainer.checkpoint_seconds=0", "examples=false")
    unbroken = evaluate(asked, MemoryCache())
    cache = FolderCache(tmp_path)
    with monkeypatch.context() as patch:
        stop_at_each_checkpoint(patch)
        for _ in range(n_stops):
            with pytest.raises(KeyboardInterrupt):
                evaluate(asked, cache)
    capsys.readouterr()
    torch.manual_seed(1)
    resumed = evaluate(asked, cache)
    assert "Resuming" in capsys.readouterr().out
    assert_same_predictions(resumed, unbroken)
    assert resumed.history == unbroken.history
    assert not list((tmp_path / "checkpoints").iterdir())


def test_an_interrupted_command_stores_no_run_and_the_same_command_goes_on(cli, monkeypatch):
    command = ("method=softmax", *SMALL, "trainer.checkpoint_seconds=0")
    with monkeypatch.context() as patch:
        stop_at_each_checkpoint(patch)
        assert "same command" in cli(*command, status=130).message
    assert not runs()
    assert "Resuming" in cli(*command).out
    assert only_run().record().status == "finished"
