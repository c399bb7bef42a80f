"""The two promises, held against what release aa382d5 stored in format 2: see record.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.support import config_id_of
from uqbench.config.composer import Composer
from uqbench.results.folder import RunFolder

RELEASE = Path(__file__).with_name("format_2")
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
CONFIGS = json.loads((RELEASE / "configs.json").read_text())
MODELS = {
    f"{file.parts[-5]}-{file.parts[-3]}": file.parent
    for file in sorted(RELEASE.glob("outputs/runs/*/*/*/seed0/model.pt"))
}
MODELS |= {folder.name: folder for folder in sorted(RELEASE.glob("models/*"))}
MODELS["chosen"] = RELEASE / "choice/chosen"

# The wrapped models are pickles of an earlier scikit-learn.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def held(cli, tmp_path):
    """The user's folder as the release left it, as the working directory."""
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)


def test_the_folder_is_small_and_holds_no_path_of_a_machine():
    files = [file for file in RELEASE.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 6e6
    for file in files:
        assert not any(root in file.read_bytes() for root in (b"/tmp/", b"/home/", b"/root/")), file


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_what_it_did(cli, name):
    cli("predict", MODELS[name], RELEASE / "new.csv", "--trust-code", "--out", "now.csv")
    now, then = pd.read_csv("now.csv"), pd.read_csv(RELEASE / f"predicted/{name}.csv")
    assert list(now) == list(then)
    then = then.drop(columns="reason")
    if name == "blend-kinds":  # its release left the spreads as they were before calibration
        then = then.drop(columns=then.filter(like="std_").columns)
    pd.testing.assert_frame_equal(now[list(then)], then, rtol=1e-4, atol=1e-4)


def test_a_method_that_was_stored_by_its_module_still_opens(held):
    """The release stored an instance's class by its module, some of which are gone."""
    folder, new = RunFolder(Path("models/blend-masses")), pd.read_csv("new.csv")
    wanted, config = uqbench.load(folder.path).predict(new).mean, folder.config()
    for name, path in {"forest": "forest.Forest", "gp": "gp.GP"}.items():
        config["method"]["members"][name]["_target_"] = f"uqbench.methods.regression.{path}"
    folder.write_config(config)
    np.testing.assert_array_equal(uqbench.load(folder.path).predict(new).mean, wanted)


@pytest.mark.parametrize("name", ["blend-kinds", "blend-masses", "calibrated", "wrapped-kind"])
def test_a_stored_model_still_checks_for_drift_calibrates_and_saves(name, tmp_path):
    fresh = pd.read_csv(RELEASE / "fresh.csv")
    model = uqbench.load(MODELS[name], trust_code=True)
    assert "length" in model.drift(fresh.assign(length=fresh.length + 9)).moved
    saved = uqbench.load(model.calibrate(fresh).save(tmp_path / "again"), trust_code=True)
    before, after = (each.predict(fresh).scores for each in (model, saved))
    for score, values in before.items():
        np.testing.assert_allclose(after[score], values)


def test_the_report_keeps_its_columns_and_means(cli, held):
    assert "damaged" not in cli("report", "outputs").err
    now, then = (
        pd.read_csv(file).sort_values(["dataset", "label"], ignore_index=True)
        for file in ("outputs/report/leaderboard.csv", "leaderboard.csv")
    )
    assert set(then) <= set(now)
    worded = ("_low", "_high", "_p", "_standing", "board", "label", "baseline")
    measured = [name for name in then if not name.endswith(worded)]
    pd.testing.assert_frame_equal(now[measured], then[measured])


def test_a_stored_choice_opens_in_the_report(cli, held):
    choice = json.loads(Path("choice/chosen/choice.json").read_text())
    assert "damaged" not in cli("report", "choice").err
    assert choice["method"] in Path("choice/report/index.html").read_text()


@pytest.mark.parametrize("name", ["kinds-ddu", "nests", "days"])
def test_stored_training_survives_the_upgrade(cli, held, name):
    (run,) = (path.relative_to(RELEASE) for key, path in MODELS.items() if key.startswith(name))
    cli("--config-path", run)
    record = RunFolder(run).record()
    assert (record.format, record.networks_trained) == (3, 0)


@pytest.mark.parametrize("overrides", CONFIGS)
def test_a_config_keeps_its_id_and_its_choice_keeps_its_keys(overrides):
    config_id, config = CONFIGS[overrides]
    assert config_id_of(config) == config_id
    today = Composer().single(overrides.split())
    assert set(pd.json_normalize(config)) <= set(pd.json_normalize(today))


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_each_command_keeps_its_flags(cli, command):
    words = cli(command, "--help").out.replace(",", " ").split()
    assert set(INTERFACE["flags"][command]) <= set(words)


def test_the_public_names_stay():
    assert set(INTERFACE["names"]) <= set(uqbench.__all__)
