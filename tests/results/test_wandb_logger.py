"""The real W&B client, in a home of its own, against a stand-in server on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
import wandb
import yaml

from tests.results.wandb_server import stand_in
from tests.support import COMMAND, ROOT, Result, only_run, runs
from uqbench.results import wandb_client

KEY = "k" * 40
SMALL = ("method=logistic", "dataset=two_moons", "figures=false", "figure_grid=10")
WANDB = str(Path(COMMAND).with_name("wandb"))
AGENT = """
from wandb import wandb_agent
from wandb.cli.cli import cli
wandb_agent.Agent.POLL_INTERVAL = 0.1
cli()
"""


@pytest.fixture
def server():
    with stand_in() as running:
        yield running


@pytest.fixture(autouse=True)
def _own_home(cli, server, tmp_path, monkeypatch):
    """Were the client to call any host, its proxy would be the stand-in too."""
    for name in list(os.environ):
        if name.upper().startswith(("WANDB_", "NETRC")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    export(monkeypatch, MPLCONFIGDIR=matplotlib.get_cachedir(), HOME=str(tmp_path))
    export(monkeypatch, https_proxy=server.url, HTTPS_PROXY=server.url)
    export(monkeypatch, WANDB_ERROR_REPORTING="false")
    wandb.teardown()  # the client keeps its settings and its key from one test to the next
    yield
    wandb.teardown()


@pytest.fixture
def logged_in(server, monkeypatch):
    export(monkeypatch, WANDB_BASE_URL=server.url, WANDB_API_KEY=KEY)


def export(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def shell(*words):
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=99
    )
    return Result(done.returncode, done.stdout, done.stderr).expect(0)


def assert_whole(remote, local):
    record = local.record()
    assert json.loads(remote["config"])["seed"]["value"] == record.seed
    assert record.metrics.items() <= remote["summary"].items()
    assert remote["summary"]["warnings"] == record.warnings
    losses = [row["train/train_loss"] for row in remote["history"] if "train/train_loss" in row]
    assert losses == [epoch["train_loss"] for epoch in local.history()] != []
    table = json.loads(remote["files"][remote["summary"]["metrics"]["path"]])
    assert table["data"] == [list(row) for row in local.metrics()]
    assert remote["files"][remote["summary"]["figures/reliability"]["path"]].startswith(b"\x89PNG")


def test_after_a_login_a_sweep_arrives_whole_under_the_users_own_names(server, cli, monkeypatch):
    shell(WANDB, "login", "--host", server.url, KEY)
    export(monkeypatch, WANDB_PROJECT="mine", WANDB_TAGS="a,b", WANDB_RUN_ID="fixed")
    words = ("-m", "method=knn", "method.k=5,99999", "trainer=smoke", "workers=1")
    assert "W&B" not in cli(*words, status=1).err
    good, failed, board = server.runs.values()
    assert [run["exit_code"] for run in (good, failed, board)] == [0, 1, 0]
    assert_whole(good, next(run for run in runs() if run.finished_record()))
    assert (good["project"], good["tags"]) == ("mine", ["a", "b"])
    assert good["groupName"] == board["groupName"] != ""
    assert b"nll_standing" in board["files"][board["summary"]["leaderboard"]["path"]]


def test_the_command_beats_the_variables_and_a_long_tag_is_named(
    server, cli, logged_in, monkeypatch
):
    words = (*SMALL, "wandb.project=given", f"wandb.tags=[short,{'x' * 65}]")
    export(monkeypatch, WANDB_PROJECT="mine", WANDB_TAGS="a", WANDB_NAME="named")
    assert "1 to 64 characters" in cli(*words).err
    (run,) = server.runs.values()
    assert (run["project"], run["tags"], run["displayName"]) == ("given", ["short"], "named")


@pytest.mark.parametrize(("wish", "logs"), [("offline", 1), ("disabled", 0)])
def test_a_wish_in_the_settings_file_is_obeyed(server, cli, logged_in, wish, logs):
    shell(WANDB, wish)
    server.paths.clear()
    cli(*SMALL)
    assert not server.paths
    assert len(list(Path("outputs").glob("wandb/offline-run-*"))) == logs


def test_without_a_key_it_logs_offline_and_a_moved_folder_syncs_whole(server, cli, monkeypatch):
    export(monkeypatch, WANDB_BASE_URL=server.url)
    result = cli("method=softmax", "trainer=smoke")
    assert "W&B" not in result.err
    assert not server.paths
    shutil.move("outputs", "moved")
    (folder,) = Path("moved/wandb").glob("offline-run-*")
    export(monkeypatch, WANDB_API_KEY=KEY)
    result = shell(WANDB, "sync", folder)
    assert "ERROR" not in result.out + result.err
    (remote,) = server.runs.values()
    assert_whole(remote, only_run("moved"))


@pytest.mark.parametrize("fault", ["stalls", 500, 403, "garbles"])
def test_a_failing_server_costs_one_warning_and_no_result(
    server, cli, logged_in, monkeypatch, fault
):
    monkeypatch.setattr(wandb_client, "FINISH_SECONDS", 1)
    monkeypatch.setattr(wandb_client, "START_SECONDS", 6)
    # The client waits so long for its server when it logs a table.
    monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 1)
    export(monkeypatch, WANDB_HTTP_TIMEOUT="1")
    if fault == "garbles":  # the others let the login succeed
        monkeypatch.setattr(wandb_client, "LOGIN_SECONDS", 1)
    server.fault = fault
    result = cli("-m", *SMALL, "seed=0,1", "workers=1")
    assert result.err.count("Warning: W&B") == 1
    assert "Traceback" not in result.err
    assert [run.record().status for run in runs()] == ["finished"] * 2
    assert list(Path("outputs").glob("wandb/offline-run-*"))


def test_the_documented_recipe_works_under_wandb_agent(server, logged_in, monkeypatch):
    page = (ROOT / "docs/usage.md").read_text()
    (recipe,) = re.findall(r"```yaml\n(method: .*?)```", page, re.DOTALL)
    server.sweep = recipe
    values = {"method": "laplace", "trainer.lr": 0.01}
    assert values.keys() <= yaml.safe_load(recipe)["parameters"].keys()
    values |= {"trainer.epochs": 1, "figures": False}
    arguments = {name: {"value": value} for name, value in values.items()}
    server.commands = [{"type": "run", "run_id": "trial", "program": "", "args": arguments}]
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    shell(sys.executable, "-c", AGENT, "agent", "--count", "1", "team/mine/sweep")
    record = only_run().record()
    assert (record.method, record.options["trainer"]["lr"]) == ("laplace", 0.01)
    assert server.runs["trial"]["summary"]["nll"] == record.metrics["nll"]
    assert server.runs["trial"]["sweep"] == "sweep"
