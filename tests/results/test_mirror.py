"""The real W&B client, offline, read back from the files that it writes."""

import json
import socket
import struct
import threading
from pathlib import Path

import pytest

from tests.support import QUICK, only_run, runs
from uqbench.results import mirror

BLOCK, HEADER = 32768, 7


def records(file):
    """The client's log is LevelDB's: blocks of fragments, each with a length and a kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, fragments = file.read_bytes(), []
    for block in range(0, len(content), BLOCK):
        at, end = block or HEADER, min(block + BLOCK, len(content))
        while at + HEADER <= end:
            length, kind = struct.unpack_from("<HB", content, at + 4)
            fragments.append(content[at + HEADER : at + HEADER + length])
            at += HEADER + length
            if kind in (1, 4):  # whole, or last
                yield Record.FromString(b"".join(fragments))
                fragments = []


def read_back(file):
    def values(items):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    run = {"config": {}, "summary": {}, "history": []}
    for record in records(file):
        if record.HasField("run"):
            run |= {"group": record.run.run_group, "job_type": record.run.job_type}
            run["config"] |= values(record.run.config.update)
        if record.HasField("exit"):
            run["exit_code"] = record.exit.exit_code
        run["summary"] |= values(record.summary.update)
        run["history"].append(values(record.history.item))
    return run


def mirrored(folder):
    return [read_back(file) for file in sorted(folder.glob("outputs/wandb/offline-run-*/*.wandb"))]


def test_a_sweep_gives_one_grouped_run_per_job(process, tmp_path):
    process("-m", "method=knn", "method.k=5,99999", "seed=0,1", "trainer=smoke", status=1)
    everything = mirrored(tmp_path)
    jobs = {
        (run["config"]["method"]["k"], run["config"]["seed"]): run
        for run in everything
        if run["job_type"] == "run"
    }
    assert {key: run["exit_code"] for key, run in jobs.items()} == {
        (5, 0): 0,
        (5, 1): 0,
        (99999, 0): 1,
        (99999, 1): 1,
    }
    assert [run["job_type"] for run in everything].count("leaderboard") == 1
    (group,) = {run["group"] for run in everything}
    assert group.startswith("sweep-")

    local = next(run for run in runs(tmp_path / "outputs") if run.record().status == "finished")
    remote = jobs[5, local.record().seed]
    assert local.record().metrics.items() <= remote["summary"].items()
    assert remote["summary"]["warnings"] == local.record().warnings
    losses = [row["train/train_loss"] for row in remote["history"] if "train/train_loss" in row]
    assert losses == [epoch["train_loss"] for epoch in local.history()]
    assert any(key.startswith("figures/reliability") for row in remote["history"] for key in row)
    tables = [
        json.loads(f.read_text())
        for f in tmp_path.glob("outputs/wandb/offline*/files/media/table/metrics*")
    ]
    assert [list(row) for row in local.metrics()] in [table["data"] for table in tables]


@pytest.fixture
def logged_out(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(mirror, "_PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:  # accepts, and never answers
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        yield f"127.0.0.1:{silent.getsockname()[1]}"


def test_the_mode_is_online_only_with_a_key_and_a_server(logged_out, monkeypatch, tmp_path, capsys):
    mode = mirror._usable_mode.__wrapped__
    assert (mode("auto"), capsys.readouterr().err) == ("offline", "")
    assert mode("online") == "offline"
    assert "wandb login" in capsys.readouterr().err
    (tmp_path / ".netrc").write_text(f"machine {logged_out} login user password secret")
    assert mode("auto") == "offline"
    assert "cannot reach" in capsys.readouterr().err
    monkeypatch.setattr(mirror, "_answers", lambda _: True)
    assert mode("auto") == "online"
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert mode("auto") == "disabled"


@pytest.mark.parametrize("fault", ["raises", "hangs", "raises later"])
def test_no_failure_costs_the_local_result(cli, monkeypatch, fault):
    released = threading.Event()

    class Broken:
        def log(self, _):
            raise RuntimeError("broken")

        def finish(self, exit_code):
            pass

    def start(*_):
        if fault == "hangs":
            released.wait()
        return Broken() if fault == "raises later" else 1 / 0

    monkeypatch.setattr(mirror, "_start", start)
    monkeypatch.setattr(mirror, "_START_SECONDS", 0.2)
    result = cli(*QUICK, "wandb.mode=offline")
    released.set()
    assert result.err.count("W&B failed") == 1
    assert only_run().record().status == "finished"
    assert Path("outputs/results.csv").is_file()
