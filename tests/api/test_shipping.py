"""Every method's ONNX graph gives the answers of its run, or `ship` says that it has none."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from sklearn.datasets import load_iris
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import uqbench
from tests.data.samples import loans, saved
from tests.shipments import alone, quick_export, shipped_predict
from tests.support import QUICK, fewer, only_run, options
from uqbench.serve.shipping import onnx_operators

HOSTILE = '"""; raise SystemExit(3) #'
SMALL = (*QUICK, "backbone.width=16", "backbone.depth=1")
LOANS = loans(400)
# test_shipped_rows.py ships the default blend. It and blend_features hold the others as members.
IN_THE_BLEND = {"blend", "forest", "gp", "table_network", "probe", "lda"}
pytestmark = pytest.mark.usefixtures("shared_onnx_registry")


def messy(rows, seed=0):
    frame = loans(rows, seed)
    frame = frame.assign(
        debt=frame.debt.mask(frame.index % 9 == 0), age=frame.age.astype(str) + " yr"
    )
    frame["lost"] = frame.lost.map({0: "=no", 1: f"a|{HOSTILE}"})
    return frame.rename(columns={"region": HOSTILE})


@pytest.fixture
def model_of_loans(evaluated):
    return lambda *overrides: evaluated(*overrides, *SMALL, data=LOANS, label="lost").model


def shipped_predictions(model, folder, with_rows=False):
    """Ship a model of loans, check that it gives the run's answers on new ones, and return them."""
    with quick_export():
        model.ship(folder, with_rows=with_rows)
    new = loans(9, seed=1)
    actual = pd.DataFrame(shipped_predict(folder)(new.to_dict("records")))
    expected = model.predict(new).to_frame()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-4, check_dtype=False)
    return actual


@pytest.mark.parametrize(("name", "oracle"), [("digamma", "digamma"), ("lgamma", "gammaln")])
def test_the_series_match_scipy(name, oracle):
    x = np.geomspace(1e-3, 1e13, 200)
    actual = getattr(onnx_operators, name)(torch.tensor(x))
    np.testing.assert_allclose(actual, getattr(special, oracle)(x), 1e-10, 1e-10)


def test_a_shipped_model_gives_the_file_of_predict_without_torch(cli):
    saved(Path("t.csv"), messy(3000))
    new = messy(700, seed=1).replace("north", " NORTH").replace("east", "west")
    saved(Path("new.csv"), new.assign(id=range(700)).rename(columns={"age": "Age "}))
    data = ("dataset=table", "dataset.path=t.csv", "dataset.label=lost")
    cli("method=ddu", *data, *SMALL, "metrics.max_error=0.2", "metrics.conformal=per_class")
    cli("predict", only_run().path, "new.csv", "--out", "ours.csv", "--keep", "id")
    cli("ship", only_run().path, "--out", "shipped")
    assert "never saw west" in alone("new.csv", "--out", "theirs.csv", "--keep", "id").stderr
    ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("theirs.csv")
    pd.testing.assert_frame_equal(theirs, ours, rtol=1e-4, atol=1e-4)

    files = {file.name for file in Path("shipped").iterdir()}
    assert files == {"manifest.json", "model.onnx", "predict.py", "uqbench_runtime"}
    assert not any(b"SystemExit(3)" in code.read_bytes() for code in Path("shipped").rglob("*.py"))
    our_path = str(Path(uqbench.__file__).parent)
    assert our_path.encode() not in Path("shipped/model.onnx").read_bytes()

    saved(Path("new.csv"), new.assign(debt="much"))
    refused = alone("new.csv", "--out", "theirs.csv")
    assert refused.returncode == 1
    assert "column debt: 'much'" in refused.stderr
    assert len(pd.read_csv("theirs.csv")) == 700


@pytest.mark.usefixtures("simple_unfamiliarity")
@pytest.mark.parametrize("method", sorted({*options("method")} - IN_THE_BLEND - {"sklearn"}))
def test_every_method_ships(model_of_loans, tmp_path, method):
    # A graph repeats its nodes for each sample and layer, and the export's time goes by nodes.
    least = [
        override.replace("samples=3", "samples=2").replace("flow_layers=2", "flow_layers=1")
        for override in fewer(f"method={method}")
    ]
    model = model_of_loans(f"method={method}", *least)
    shipped_predictions(model, tmp_path, with_rows=method == "knn")


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_model_with_a_score_and_a_calibrator_predicts_and_ships(model_of_loans, tmp_path):
    model = model_of_loans("method=softmax", "score=knn", "calibrator=temperature")
    answers = shipped_predictions(model, tmp_path, with_rows=True)
    assert json.loads((tmp_path / "manifest.json").read_text())["ood_score"] == "knn"
    assert (answers.score_knn > 0).all()
    plain = model_of_loans("method=softmax").predict(loans(9, seed=1)).log_probs
    temperatures = plain @ [-1, 1] / np.log(answers.prob_1 / answers.prob_0)
    np.testing.assert_allclose(temperatures, temperatures[0], rtol=1e-2)
    assert abs(temperatures[0] - 1) > 0.02


def test_images_are_taken_in_the_forms_that_predict_takes(evaluated, read, tmp_path):
    network = ("backbone=cnn", "backbone.channels=2", "backbone.width=8")
    model = evaluated("method=ddu", *network, *QUICK).model
    with quick_export():
        predict = shipped_predict(model.ship(tmp_path))
    images = read("digits").splits["test"].inputs[:20]
    expected = model.predict(images).probs[:, 0]
    for given in (images, images[:, 0], images.transpose(0, 2, 3, 1) / 255, images[0, 0]):
        actual = [row["prob_0"] for row in predict(given)]
        np.testing.assert_allclose(actual, expected[: len(actual)], atol=1e-5)


def test_what_has_no_graph_is_refused_by_name(model_of_loans, tmp_path):
    model = model_of_loans("method=laplace", "method.weights=all", "method.structure=diag")
    with pytest.raises(uqbench.UserError, match="laplace cannot be shipped"):
        model.ship(tmp_path / "shipped")
    assert not (tmp_path / "shipped").exists()


@pytest.mark.parametrize("holder", ["run", "Classifier", "Regressor"])
def test_a_users_estimator_is_named_as_what_cannot_be_shipped(tmp_path, holder):
    x, y = load_iris(return_X_y=True, as_frame=True)
    if holder == "run":
        results = uqbench.run("figures=false", methods=[GaussianNB()], data=x, label=y)
        model = results.runs[0].load()
    elif holder == "Classifier":
        model = uqbench.Classifier(GaussianNB()).fit(x, y).model_
    else:
        model = uqbench.Regressor(Ridge()).fit(x.iloc[:, 1:], x.iloc[:, 0]).model_
    with pytest.raises(uqbench.UserError, match="holds an estimator that needs its own library"):
        model.ship(tmp_path / "shipped")
    assert not (tmp_path / "shipped").exists()


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_graph_whose_scores_alone_disagree_is_refused(model_of_loans, tmp_path, monkeypatch):
    def with_a_wrong_score(self, inputs):
        arrays = self.model(inputs).arrays()
        return tuple((arrays | {"score_entropy": arrays["score_entropy"] + 0.01}).values())

    monkeypatch.setattr("uqbench.serve.shipping.graph._EndToEnd.forward", with_a_wrong_score)
    with quick_export(), pytest.raises(uqbench.UserError, match="gives another score_entropy"):
        model_of_loans("method=softmax").ship(tmp_path / "shipped")
    assert not (tmp_path / "shipped").exists()
