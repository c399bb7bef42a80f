"""The two promises, held against what release 951dc97 stored and offered: see record.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import uqbench
from tests.support import QUICK, config_id_of, experiment, only_run, runs
from uqbench.config.composer import Composer
from uqbench.results.folder import RunFolder

RELEASE = Path(__file__).with_name("format_1")
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
CONFIGS = json.loads((RELEASE / "configs.json").read_text())
MODELS = {
    f"{file.parts[-5]}-{file.parts[-3]}": file.parent.relative_to(RELEASE)
    for file in sorted(RELEASE.glob("outputs/runs/*/*/*/seed0/model.pt"))
}
TABLE = [
    "dataset=table",
    "dataset.path=birds.csv",
    "dataset.label=kind",
    "dataset.holdout=[skua]",
    "dataset.cal=0.2",
]
TRUST = ("--trust-code", "--config-dir", RELEASE / "mine")


@pytest.fixture
def held(cli, tmp_path):
    """The user's folder as the release left it, as the working directory."""
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)


def assert_same_columns(now, then, tolerance=1e-4):
    """Later releases may add columns, but keep these, in their order."""
    assert [name for name in now if name in then] == list(then)
    # The row that set a threshold lies exactly on it, where another processor's rounding decides.
    assert (now.conformal_set.map(str) != then.conformal_set.map(str)).sum() <= 1
    rest = then.drop(columns=["is_ood", "conformal_set"])
    pd.testing.assert_frame_equal(now[list(rest)], rest, rtol=tolerance, atol=tolerance)


def untempered(run):
    """That release fitted a temperature without a prior."""
    temperature = run.record().fitted.get("temperature", 1)
    return softmax(run.predictions("test").log_probs * temperature, axis=1)


def test_the_folder_holds_every_method_and_no_path_of_a_machine():
    assert len({name.split("-")[1] for name in MODELS}) == 18 + 1  # and the plug-in
    files = [file for file in RELEASE.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 3e6
    for file in files:
        assert not any(root in file.read_bytes() for root in (b"/tmp/", b"/home/", b"/root/")), file


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_what_it_did(cli, name):
    inputs = RELEASE / ("new.csv" if name.startswith("birds") else "noise.npz")
    cli("predict", RELEASE / MODELS[name], inputs, "--out", "now.csv", "--device", "cpu", *TRUST)
    assert_same_columns(pd.read_csv("now.csv"), pd.read_csv(RELEASE / f"predicted/{name}.csv"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stored_model_gains_a_flag_for_far_values(held):
    (run,) = (path for name, path in MODELS.items() if name.startswith("birds-softmax"))
    birds, model = pd.read_csv("birds.csv"), uqbench.load(run)
    assert model.predict(birds.assign(length=300)).is_ood.all()
    assert model.predict(birds).is_ood.mean() <= 0.05


def test_a_loaded_model_has_the_documented_members(held):
    (name,) = (name for name in MODELS if name.startswith("birds-natpn"))
    model = uqbench.load(MODELS[name], device="cpu", trust_code=False)
    result, then = model.predict(pd.read_csv("new.csv")), pd.read_csv(f"predicted/{name}.csv")
    assert model.class_names == result.class_names == ("auk", "gull", "tern")
    assert list(result.classes) == list(result.to_frame()["class"]) == list(then["class"])
    assert list(result.inputs) == list(range(12))
    assert list(result.is_ood) == list(then["is_ood"])
    assert result.conformal_sets.shape == result.log_probs.shape == (12, 3)
    np.testing.assert_allclose(result.probs, then.filter(regex="^prob_"), atol=1e-4)
    np.testing.assert_allclose(result.probs_std, then.filter(like="std_"), atol=1e-4)
    np.testing.assert_allclose(result.scores["vacuity"], then["score_vacuity"], atol=1e-4)


def test_the_report_keeps_its_columns_and_means(cli, held):
    assert "damaged" not in cli("report", "outputs", "--baseline", "softmax").err
    now, then = (
        pd.read_csv(file).sort_values(["dataset", "method"], ignore_index=True)
        for file in ("outputs/report/leaderboard.csv", "leaderboard.csv")
    )
    assert set(then) <= set(now)
    # Intervals, tests and titles may improve. What was measured may not move.
    worded = ("_low", "_high", "_p", "_standing", "board", "label", "baseline")
    measured = [name for name in then if not name.endswith(worded)]
    pd.testing.assert_frame_equal(now[measured], then[measured])
    assert {file.name for file in Path("outputs/report").iterdir()} >= {
        *("index.html", "leaderboard.md", "leaderboard.tex")
    }


def test_a_stored_table_or_folder_serves_as_a_baseline(cli, held):
    shutil.move("outputs/results.csv", "baseline.csv")
    assert "No regression" in cli("compare", "baseline.csv", "outputs").out
    assert "No regression" in cli("compare", "outputs", "outputs", "--tolerance", "nll=0").out
    better = pd.read_csv("baseline.csv", dtype={"config_id": str})
    better.loc[better["method"] == "knn", "nll"] -= 0.1
    better.to_csv("better.csv", index=False)
    assert "knn on birds: nll" in cli("compare", "better.csv", "outputs", status=1).out


def test_a_new_run_joins_the_stored_ones(cli, held):
    then = pd.read_csv("outputs/results.csv")
    Path("outputs/results.csv").unlink()
    cli("method=softmax", *TABLE, *QUICK, "seed=7")
    now = pd.read_csv("outputs/results.csv")
    assert len(now) == len(then) + 1
    assert set(then) <= set(now)
    kept = now[now["seed"] != 7].reset_index(drop=True)
    pd.testing.assert_frame_equal(kept[list(then)], then, check_dtype=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_config_trains_the_same_model_into_the_same_place(cli, held, name):
    cli("--config-path", MODELS[name], "--config-dir", "mine", "output_dir=again")
    again, then = only_run("again"), RunFolder(MODELS[name])
    assert again.path.relative_to("again") == then.path.relative_to("outputs")
    # Another processor rounds differently, and training carries that along. A bias ahead of
    # BatchNorm has rounding for its whole gradient, which Adam magnifies.
    tolerance = 0.1 if "natpn" in name or "postnet" in name else 2e-3
    if name.startswith("bars"):  # BatchNorm's statistics no longer lag on so few images
        assert np.array_equal(untempered(again).argmax(1), again.predictions("test").labels)
    else:
        np.testing.assert_allclose(untempered(again), untempered(then), atol=tolerance)
    now, stored = (json.loads((run.path / "run.json").read_text()) for run in (again, then))
    for key in ("options", "splits", "class_names"):
        assert now[key] == stored[key]
    for key in ("metrics", "files", "fitted", "seconds"):
        assert set(stored[key]) <= set(now[key])
    assert set(stored) <= set(now)


def test_repeating_a_stored_run_keeps_the_earlier_result(cli, held):
    (run,) = (path for name, path in MODELS.items() if "smoothed" in name)
    stored = (run / "model.pt").read_bytes()
    assert "an earlier version made it" in cli("--config-path", run, "--config-dir", "mine").out
    assert [file.read_bytes() for file in Path("outputs/replaced").rglob("model.pt")] == [stored]


def test_exported_splits_and_imported_predictions_stay_valid(cli, held):
    shutil.copy("splits/manifest.json", "guess")
    cli(
        "score",
        "guess",
        "--name",
        "guess",
        "--seed",
        "0",
        *TABLE,
        "output_dir=again",
        "metrics.conformal=marginal",
    )
    (stored,) = (run for run in runs() if run.path.parent.name.startswith("guess"))
    now = {row[:3]: row.value for row in only_run("again").metrics()}
    assert [now[row[:3]] for row in stored.metrics()] == pytest.approx(
        [row.value for row in stored.metrics()], rel=1e-9
    )
    cli("export", "now", *TABLE)
    for file in Path("splits").glob("*.npz"):
        np.testing.assert_equal(dict(np.load(Path("now", file.name))), dict(np.load(file)))


@pytest.mark.parametrize("overrides", CONFIGS)
def test_a_config_keeps_its_id_and_its_choice_keeps_its_keys(overrides):
    config_id, config = CONFIGS[overrides]
    assert config_id_of(config) == config_id
    then, now = (
        set(pd.json_normalize(each)) for each in (config, Composer().single(overrides.split()))
    )
    assert then <= now


@pytest.mark.parametrize("preset", [name for name in CONFIGS if "tutorial" in name])
def test_a_recipe_keeps_its_id(preset):
    assert experiment(preset, "trainer.precision=float32").key.config_id == CONFIGS[preset][0]


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_each_command_keeps_its_flags(cli, command):
    words = cli(command, "--help").out.replace(",", " ").split()
    assert set(INTERFACE["flags"][command]) <= set(words)


def test_the_main_command_keeps_its_flags(process):
    assert process("--version").out.startswith("uqbench ")
    assert "flow_layers" in process("method=natpn", "--cfg", "job").out
    assert "--multirun" in process("--hydra-help").out


def test_the_public_names_stay():
    assert set(INTERFACE["names"]) <= set(uqbench.__all__)
    assert all(getattr(uqbench, name) for name in INTERFACE["names"])


def test_the_documented_plug_in_runs_and_conforms(cli, held):
    cli("--config-dir", "mine", "-m", "method=softmax,smoothed", *QUICK, "output_dir=new")
    assert [run.config()["method"]["name"] for run in runs("new")] == ["smoothed", "softmax"]
    uqbench.check_method(
        "smoothed", config_dir="mine", overrides=["dataset=two_moons"], deterministic=True
    )
