import json
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import uqbench
from tests.data.samples import loans, saved
from tests.support import QUICK, fewer, only_run, options
from uqbench.serve.shipping import onnx_operators

HOSTILE = '"""; raise SystemExit(3) #'
IN_A_BLEND = ("forest", "gp", "table_network")
TABLE = ("dataset=table", "dataset.path=t.csv", "dataset.label=lost", *QUICK)
TABLE += ("backbone.width=16", "backbone.depth=1")
# Runs predict.py where all but NumPy, onnxruntime and the standard library fails to import.
ALONE = """
import runpy, sys
class Only:
    def find_spec(self, name, *_):
        is_allowed = name.partition(".")[0] in {"numpy", "onnxruntime", *sys.stdlib_module_names}
        if not (is_allowed or name.startswith("uqbench_runtime")):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Only())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
pytestmark = pytest.mark.usefixtures("shared_onnx_registry")


def messy(rows, seed=0):
    frame = loans(rows, seed)
    frame = frame.assign(
        debt=frame.debt.mask(frame.index % 9 == 0), age=frame.age.astype(str) + " yr"
    )
    frame["lost"] = frame.lost.map({0: "=no", 1: f"a|{HOSTILE}"})
    return frame.rename(columns={"region": HOSTILE})


def alone(*arguments):
    command = [sys.executable, "-c", ALONE, "shipped/predict.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["digamma", "lgamma"])
def test_the_series_match_scipy(name):
    x = np.geomspace(1e-3, 1e13, 200)
    wanted = {"digamma": special.digamma, "lgamma": special.gammaln}[name](x)
    np.testing.assert_allclose(getattr(onnx_operators, name)(torch.tensor(x)), wanted, 1e-10, 1e-10)


def test_a_shipped_model_gives_the_file_of_predict_without_torch(cli, tmp_path):
    saved(tmp_path / "t.csv", messy(3000))
    new = messy(700, seed=1).replace("north", " NORTH").replace("east", "west")
    saved(tmp_path / "new.csv", new.assign(id=range(700)).rename(columns={"age": "Age "}))
    cli("method=ddu", *TABLE, "metrics.max_error=0.2", "metrics.conformal=per_class")
    cli("predict", only_run().path, "new.csv", "--out", "ours.csv", "--keep", "id")
    cli("ship", only_run().path, "--out", "shipped")
    assert "never saw west" in alone("new.csv", "--out", "theirs.csv", "--keep", "id").stderr
    ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("theirs.csv")
    pd.testing.assert_frame_equal(theirs, ours, rtol=1e-4, atol=1e-4)
    assert sorted(file.name for file in Path("shipped").iterdir()) == [
        "manifest.json",
        "model.onnx",
        "predict.py",
        "uqbench_runtime",
    ]
    assert "SystemExit(3)" not in Path("shipped/predict.py").read_text()
    assert (
        str(Path(uqbench.__file__).parent).encode() not in Path("shipped/model.onnx").read_bytes()
    )
    saved(tmp_path / "new.csv", new.assign(debt="much"))
    assert "column debt: 'much'" in alone("new.csv", "--out", "theirs.csv").stderr
    assert len(pd.read_csv("theirs.csv")) == 700


def shipped_predictions(cli, *overrides, flags=()):
    """Which are those of the run's own model."""
    saved(Path("t.csv"), loans(400))
    cli(*overrides, *TABLE)
    cli("ship", only_run().path, "--out", "shipped", *flags)
    new = loans(9, seed=1)
    found = pd.DataFrame(run_path("shipped/predict.py")["predict"](new.to_dict("records")))
    wanted = uqbench.load(only_run().path).predict(new).to_frame()
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-4, atol=1e-4, check_dtype=False)
    return found


@pytest.mark.usefixtures("simple_unfamiliarity")
@pytest.mark.parametrize("method", sorted({*options("method")} - {*IN_A_BLEND, "sklearn"}))
def test_every_method_ships(cli, method):
    """But for a pickled estimator, those that are left out ship as members of the blend."""
    flags = ["--with-rows"] if method == "knn" else []
    shipped_predictions(cli, f"method={method}", *fewer(f"method={method}"), flags=flags)


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_model_with_a_score_and_a_calibrator_predicts_and_ships(cli):
    found = shipped_predictions(
        cli, "method=softmax", "score=knn", "calibrator=temperature", flags=["--with-rows"]
    )
    assert json.loads(Path("shipped/manifest.json").read_text())["ood_score"] == "knn"
    assert (found.score_knn > 0).all()
    cli("method=softmax", *TABLE, "output_dir=plain")
    plain = uqbench.load(only_run("plain").path).predict(loans(9, seed=1)).log_probs
    ratios = np.log(found.prob_1 / found.prob_0)
    temperatures = plain @ [-1, 1] / ratios
    np.testing.assert_allclose(temperatures, temperatures[0], rtol=1e-2)
    assert abs(temperatures[0] - 1) > 0.02


def test_images_are_taken_in_the_forms_that_predict_takes(cli):
    cli("method=ddu", "backbone=cnn", "backbone.channels=2", "backbone.width=8", *QUICK)
    (model := uqbench.load(only_run().path)).ship("shipped")
    images, predict = only_run().examples()["images"], run_path("shipped/predict.py")["predict"]
    wanted = model.predict(images).probs[:, 0]
    for given in (images, images[:, 0], images.transpose(0, 2, 3, 1) / 255, images[0, 0]):
        found = [row["prob_0"] for row in predict(given)]
        np.testing.assert_allclose(found, wanted[: len(found)], atol=1e-5)


@pytest.mark.parametrize("method", ["laplace method.weights=all method.structure=diag", "sklearn"])
def test_what_has_no_graph_is_refused_by_name(cli, tmp_path, method):
    saved(tmp_path / "t.csv", loans(400))
    cli(*f"method={method}".split(), *TABLE)
    said = cli("ship", only_run().path, "--out", "shipped", "--trust-code", status=1)
    assert f"{method.split()[0]} cannot be shipped" in said.message
    assert not Path("shipped").exists()


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_graph_that_disagrees_is_not_written_and_no_file_is_lost(cli, tmp_path, monkeypatch):
    saved(tmp_path / "t.csv", loans(400))
    cli("method=edl", *TABLE)
    Path("predict.py").write_text("mine")
    assert "Choose another folder" in cli("ship", only_run().path, "--out", ".", status=1).message
    cli("ship", only_run().path, "--out", "shipped", "metrics.alpha=0.2")
    monkeypatch.setitem(onnx_operators._REPLACEMENTS, "digamma", torch.log)
    assert (
        "gives another score_" in cli("ship", only_run().path, "--out", "shipped", status=1).message
    )
    assert json.loads(Path("shipped/manifest.json").read_text())["thresholds"]["alpha"] == 0.2
