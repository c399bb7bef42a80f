"""Loading a run's folder, and predicting with it from Python and by the command."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import uqbench
from tests.data.samples import birds, saved
from tests.report.simulated import fail
from uqbench.results.folder import RunFolder
from uqbench.serve.model import InputWarning

BIRDS = birds(300).replace("skua", "=skua")


@pytest.fixture(scope="module")
def trained(evaluated, tmp_path_factory):
    """The folder of a run whose training table is gone."""
    folder = tmp_path_factory.mktemp("trained")
    table = saved(folder / "train.csv", BIRDS)
    data = ("dataset=table", f"dataset.path='{table}'", "dataset.label=kind", "dataset.cal=0.3")
    result = evaluated("method=ddu", *data, "trainer.epochs=30", "backbone.width=16")
    table.unlink()
    return result.model.save(folder / "run")


@pytest.fixture
def run(cli, trained, tmp_path):
    """A copy of that folder, with new.csv beside it."""
    saved(tmp_path / "new.csv", BIRDS)
    return RunFolder(shutil.copytree(trained, tmp_path / "copy"))


def test_the_command_repeats_the_runs_predictions(cli, run):
    cli("predict", run.path, "new.csv", "--out", "out/p.csv")
    table, test, cal = pd.read_csv("out/p.csv"), run.predictions("test"), run.predictions("cal")
    assert table.input.tolist() == list(range(2, 302))
    probs = table[["prob_=skua", "prob_gull", "prob_tern"]].to_numpy()
    np.testing.assert_allclose(probs[test.ids], test.probs, atol=1e-6)
    names = np.array(["'=skua", "gull", "tern"])  # not a formula
    assert table["class"].tolist() == names[probs.argmax(1)].tolist()

    # Of 120 scores, 6 lie at or above the threshold. Each class has 30, of which
    # ceil(31 * 0.9) = 28 are within its own.
    assert table.is_ood[[*cal.ids, *run.predictions("val").ids]].sum() in (3, 4, 5)
    assert sum(BIRDS.kind[row] in table.conformal_set[row] for row in cal.ids) >= 3 * 28


def test_python_takes_paths_frames_and_arrays(run):
    model = uqbench.load(run.path)
    expected = model.predict("new.csv")
    assert model.class_names == ("=skua", "gull", "tern")
    assert expected.probs_std is None
    frame = BIRDS[["mass", "site", "length"]].set_axis([f"bird {row}" for row in range(300)])
    for inputs in (frame, BIRDS.drop(columns="kind").to_numpy()):
        np.testing.assert_array_equal(model.predict(inputs).log_probs, expected.log_probs)
    assert model.predict(frame).to_frame().input.iloc[7] == "bird 7"
    np.testing.assert_allclose(model.predict(frame.iloc[7]).probs, expected.probs[7:8], atol=1e-6)
    with pytest.warns(InputWarning) as caught:
        assert model.predict(["Bay", 40, 90_000]).is_ood.tolist() == [True]
    (notice,) = (warning.message.notice for warning in caught)
    assert (notice.code, notice.fields["columns"]) == ("far_inputs", ["mass"])


def test_what_training_never_saw_gets_a_warning(cli, run):
    saved(Path("new.csv"), "Mass;Site;Length\n3100;Bay;40,5\n\n;Moon;40\n")
    with pytest.warns(InputWarning) as caught:
        uqbench.load(run.path).predict("new.csv")
    notices = {warning.message.notice.code: warning.message.notice for warning in caught}
    assert notices["new_categories"].fields["column"] == "Site"
    assert notices["new_gaps"].fields["column"] == "Mass"

    said = cli("predict", run.path, "new.csv", "--out", "p.csv").err
    assert "Moon (1 row, from row 4)" in said
    assert all(str(notice) in said for notice in notices.values())
    assert pd.read_csv("p.csv").input.tolist() == [2, 4]


def test_bad_arguments(cli, run):
    def refusal(run_dir=run.path, source="new.csv", out="p.csv"):
        return cli("predict", run_dir, source, "--out", out, status=1).message

    saved(Path("short.csv"), BIRDS.drop(columns="mass"))
    assert "no column mass, which the model needs" in refusal(source="short.csv")
    assert "does not exist" in refusal(source="absent.csv")
    assert "not a run folder" in refusal(run_dir=".")
    assert "the input itself" in refusal(out="./new.csv")
    assert not Path("p.csv").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.pt", None, "has no model.pt"),
        ("model.pt", "PK", "model.pt is damaged"),
        ("config.yaml", "method: [", "config.yaml is missing or damaged"),
        ("run.json", json.dumps({"format": 1, "status": "finished"}), "run.json is damaged"),
    ],
)
def test_a_run_that_cannot_be_used_says_why(run, file, content, message):
    (run.path / file).unlink()
    if content:
        saved(run.path / file, content)
    with pytest.raises(uqbench.UserError, match=message):
        uqbench.load(run.path)


def test_a_failed_run_gives_its_error(run):
    fail(run, "No.")
    with pytest.raises(uqbench.UserError, match=r"failed: No\."):
        uqbench.load(run.path)


def test_objects_are_never_unpickled(run):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"task": Trap()}, run.model_file)
    with pytest.raises(uqbench.UserError, match="damaged"):
        uqbench.load(run.path, trust_code=True)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("is_nested", [False, True])
def test_named_code_is_not_imported_without_trust(run, monkeypatch, is_nested):
    saved(Path("uqbench_trap.py"), "open('sprung', 'w').close()")
    monkeypatch.syspath_prepend(".")
    config, trap = run.config(), {"_target_": "uqbench_trap.Method"}
    config["method"] |= {"base": trap} if is_nested else trap
    saved(run.path / "config.yaml", yaml.safe_dump(config))
    with pytest.raises(uqbench.UserError, match=r"uqbench_trap\.Method.*--trust-code"):
        uqbench.load(run.path)
    assert not Path("sprung").exists()
