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
import yaml

from tests.results.wandb_server import stand_in
from tests.support import COMMAND, ROOT, Result, only_run, runs

KEY = "k" * 40
SMALL = ("method=logistic", "dataset=two_moons", "figures=false", "figure_grid=10")
WANDB = str(Path(COMMAND).with_name("wandb"))
IMPATIENT = """
from uqbench.cli.main import main
from uqbench.results import wandb_client
wandb_client.FINISH_SECONDS, wandb_client.LOGIN_SECONDS = 3, 5
main()
"""


@pytest.fixture
def server():
    with stand_in() as running:
        yield running


@pytest.fixture
def shell(server, tmp_path, monkeypatch):
    """Runs a program. Were it to call any host, its proxy would be the stand-in too."""
    monkeypatch.chdir(tmp_path)
    plain = {k: v for k, v in os.environ.items() if not k.upper().startswith(("WANDB_", "NETRC"))}
    plain = {k: v for k, v in plain.items() if not k.lower().endswith("_proxy")}
    plain |= {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false"}
    plain |= {"https_proxy": server.url, "HTTPS_PROXY": server.url}
    plain |= {"MPLCONFIGDIR": matplotlib.get_cachedir()}

    def run(*words, status=0, **variables):
        done = subprocess.run(
            words,
            env=plain | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
        return Result(done.returncode, done.stdout, done.stderr).expect(status)

    return run


@pytest.fixture
def logged_in(server):
    return {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY}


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


def test_after_a_login_a_sweep_arrives_whole_under_the_users_own_names(server, shell):
    shell(WANDB, "login", "--host", server.url, KEY)
    variables = {"WANDB_PROJECT": "mine", "WANDB_TAGS": "a,b", "WANDB_RUN_ID": "fixed"}
    words = ("-m", "method=knn", "method.k=5,99999", "trainer=smoke")
    assert "W&B" not in shell(COMMAND, *words, status=1, **variables).err
    good, failed, board = server.runs.values()
    assert [run["exit_code"] for run in (good, failed, board)] == [0, 1, 0]
    assert_whole(good, next(run for run in runs() if run.finished_record()))
    assert (good["project"], good["tags"]) == ("mine", ["a", "b"])
    assert good["groupName"] == board["groupName"] != ""
    assert b"nll_standing" in board["files"][board["summary"]["leaderboard"]["path"]]


def test_the_command_beats_the_variables_and_a_long_tag_is_named(server, shell, logged_in):
    words = (*SMALL, "wandb.project=given", f"wandb.tags=[short,{'x' * 65}]")
    variables = {"WANDB_PROJECT": "mine", "WANDB_TAGS": "a", "WANDB_NAME": "named"}
    assert "1 to 64 characters" in shell(COMMAND, *words, **logged_in, **variables).err
    (run,) = server.runs.values()
    assert (run["project"], run["tags"], run["displayName"]) == ("given", ["short"], "named")


@pytest.mark.parametrize(("wish", "logs"), [("offline", 1), ("disabled", 0)])
def test_a_wish_in_the_settings_file_is_obeyed(server, shell, logged_in, wish, logs):
    shell(WANDB, wish, WANDB_BASE_URL=server.url)
    server.paths.clear()
    shell(COMMAND, *SMALL, **logged_in)
    assert not server.paths
    assert len(list(Path("outputs").glob("wandb/offline-run-*"))) == logs


def test_without_a_key_it_logs_offline_and_a_moved_folder_syncs_whole(server, shell, logged_in):
    result = shell(COMMAND, "method=softmax", "trainer=smoke", WANDB_BASE_URL=server.url)
    assert "W&B" not in result.err
    assert not server.paths
    shutil.move("outputs", "moved")
    (folder,) = Path("moved/wandb").glob("offline-run-*")
    result = shell(WANDB, "sync", folder, **logged_in)
    assert "ERROR" not in result.out + result.err
    (remote,) = server.runs.values()
    assert_whole(remote, only_run("moved"))


@pytest.mark.parametrize("fault", ["stalls", 500, 403, "garbles"])
def test_a_failing_server_costs_one_warning_and_no_result(server, shell, logged_in, fault):
    server.fault = fault
    result = shell(sys.executable, "-c", IMPATIENT, "-m", *SMALL, "seed=0,1", **logged_in)
    assert result.err.count("Warning: W&B") == 1
    assert "Traceback" not in result.err
    assert [run.record().status for run in runs()] == ["finished"] * 2
    assert list(Path("outputs").glob("wandb/offline-run-*"))


def test_the_documented_recipe_works_under_wandb_agent(server, shell, logged_in):
    page = (ROOT / "docs/usage.md").read_text()
    (recipe,) = re.findall(r"```yaml\n(method: .*?)```", page, re.DOTALL)
    server.sweep = recipe
    values = {"method": "laplace", "trainer.lr": 0.01}
    assert values.keys() <= yaml.safe_load(recipe)["parameters"].keys()
    arguments = {name: {"value": value} for name, value in values.items()}
    server.commands = [{"type": "run", "run_id": "trial", "program": "", "args": arguments}]
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    shell(WANDB, "agent", "--count", "1", "team/mine/sweep", PATH=path, **logged_in)
    record = only_run().record()
    assert (record.method, record.options["trainer"]["lr"]) == ("laplace", 0.01)
    assert server.runs["trial"]["summary"]["nll"] == record.metrics["nll"]
    assert server.runs["trial"]["sweep"] == "sweep"
