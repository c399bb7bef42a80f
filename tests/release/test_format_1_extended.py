"""The two promises, held against what release 6920b99 added to format 1: see record.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.support import config_id_of, only_run
from uqbench.config.composer import Composer
from uqbench.results.folder import RunFolder

RELEASE = Path(__file__).with_name("format_1_extended")
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
CONFIGS = json.loads((RELEASE / "configs.json").read_text())
RUNS = {
    f"{file.parts[-5]}-{file.parts[-3]}": file.parent.relative_to(RELEASE)
    for file in sorted(RELEASE.glob("outputs/runs/*/*/*/seed0/model.pt"))
}
MODELS = RUNS | {"chosen": Path("choice/chosen")}


def named(start):
    (run,) = (path for name, path in RUNS.items() if name.startswith(start))
    return run


@pytest.fixture
def held(cli, tmp_path):
    """The user's folder as the release left it, as the working directory."""
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)


def test_the_folder_is_small_and_holds_no_path_of_a_machine():
    files = [file for file in RELEASE.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 3e6
    for file in files:
        assert not any(root in file.read_bytes() for root in (b"/tmp/", b"/home/", b"/root/")), file


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_what_it_did(cli, name):
    cli("predict", RELEASE / MODELS[name], RELEASE / "new.csv", "--out", "now.csv")
    now, then = pd.read_csv("now.csv"), pd.read_csv(RELEASE / f"predicted/{name}.csv")
    assert [column for column in now if column in then] == list(then)
    # The row that set a threshold lies exactly on it, where another processor's rounding decides.
    if "conformal_set" in then:
        assert (now["conformal_set"].map(str) != then["conformal_set"].map(str)).sum() <= 1
    rest = then.drop(columns=["is_ood", "defer", "conformal_set"], errors="ignore")
    pd.testing.assert_frame_equal(now[list(rest)], rest, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["kinds-boosting", "masses-quantile", "notes-logistic"])
def test_a_stored_model_still_checks_for_drift(cli, held, name):
    birds = pd.read_csv("birds.csv")
    assert "length" not in uqbench.load(named(name)).drift(birds).moved
    assert "length" in uqbench.load(named(name)).drift(birds.assign(length=birds.length + 9)).moved


def test_the_report_keeps_its_columns_and_means(cli, held):
    assert "damaged" not in cli("report", "outputs").err
    now, then = (
        pd.read_csv(file).sort_values(["dataset", "method"], ignore_index=True)
        for file in ("outputs/report/leaderboard.csv", "leaderboard.csv")
    )
    assert set(then) <= set(now)
    worded = ("_low", "_high", "_p", "_standing", "board", "label", "baseline")
    measured = [name for name in then if not name.endswith(worded)]
    pd.testing.assert_frame_equal(now[measured], then[measured])


def test_a_stored_choice_opens_in_the_report_and_its_trials_are_kept(cli, held):
    choice = json.loads(Path("choice/chosen/choice.json").read_text())
    trials = {file: file.read_bytes() for file in Path("choice/tuning").rglob("*.json")}
    assert "damaged" not in cli("report", "choice").err
    assert choice["method"] in Path("choice/report/index.html").read_text()
    assert "Tuned" not in cli("--config-path", "choice/chosen").out
    assert trials
    assert all(file.read_bytes() == content for file, content in trials.items())


@pytest.mark.parametrize(
    "name", ["kinds-softmax", "kinds-boosting", "masses-vbll", "notes-logistic", "nests", "days"]
)
def test_a_stored_config_trains_the_same_model_into_the_same_place(cli, held, name):
    cli("--config-path", named(name), "output_dir=again")
    again, then = only_run("again"), RunFolder(named(name))
    assert again.path.relative_to("again") == then.path.relative_to("outputs")
    if name == "kinds-boosting":  # another library grows its trees now
        assert again.record().metrics["nll"] < then.record().metrics["nll"] + 0.05
    elif name != "nests":  # its classes have so few groups that their shares are rounded at random
        now, before = (run.predictions("test").arrays() for run in (again, then))
        key = "mean" if "mean" in before else "log_probs"
        tolerance = 0.05 if "notes" in name else 2e-3  # a randomised SVD follows the threads
        np.testing.assert_allclose(now[key], before[key], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["kinds-ddu", "masses-ensemble"])
def test_stored_training_survives_the_upgrade(cli, held, name):
    cli("--config-path", named(name), "metrics.bins=7")
    assert RunFolder(named(name)).record().networks_trained == 0


BOOSTING = ("lr", "leaves", "leaf_size", "l2", "column_share")


@pytest.mark.parametrize("overrides", CONFIGS)
def test_a_config_keeps_its_id_and_its_choice_keeps_its_keys(overrides):
    config_id, config = CONFIGS[overrides]
    assert config_id_of(config) == config_id
    today = Composer().single(overrides.split())
    assert set(pd.json_normalize(config)) <= set(pd.json_normalize(today))
    if today["method"].get("normalise") == "faint":  # DDU's default, which has changed since
        today["method"]["normalise"] = config["method"]["normalise"]
    if today["method"]["name"] == "laplace":  # whose score for images has changed
        today["method"]["normalise"] = False
    if overrides == "experiment=paper_ddu_cifar10":  # it has come closer to the authors' code
        today["method"] |= {"jitter": config["method"]["jitter"], "class_priors": True}
    if today["method"]["name"] == "boosting":  # whose defaults have changed with its library
        today["method"] |= {name: config["method"][name] for name in BOOSTING}
    if "paper" not in overrides:  # whose recipes leave nothing to the machine or the data
        today["trainer"]["precision"] = "float32"
    assert config_id_of(today) == config_id


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_each_command_keeps_its_flags(cli, command):
    words = cli(command, "--help").out.replace(",", " ").split()
    assert set(INTERFACE["flags"][command]) <= set(words)


def test_the_public_names_stay():
    assert set(INTERFACE["names"]) <= set(uqbench.__all__)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["kinds-softmax", "kinds-boosting", "masses-quantile"])
def test_a_stored_model_gains_a_flag_for_far_values(cli, held, name):
    birds, model = pd.read_csv("birds.csv"), uqbench.load(named(name))
    assert model.predict(birds.assign(length=150)).is_ood.all()
    assert model.predict(birds).is_ood.mean() <= 0.05
    cli("ship", named(name), "--out", "shipped")


def test_repeating_a_command_gives_its_model_the_whole_flag(cli, held):
    cli("--config-path", named("kinds-softmax"), "metrics.conformal=auto")
    run = RunFolder(named("kinds-softmax"))
    assert (run.record().format, run.record().networks_trained) == (3, 0)
    assert "unfamiliarity" in run.predictions("test").scores
