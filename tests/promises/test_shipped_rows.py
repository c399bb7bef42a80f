"""No training row is shipped, unless the user asks for it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import rankdata

import uqbench
from tests.api.conftest import shared_onnx_registry, simple_unfamiliarity  # noqa: F401
from tests.data.samples import saved
from tests.shipments import quick_export, shipped_predict
from tests.support import QUICK, ROOT, fewer, options
from uqbench.maths.trees import Forest
from uqbench.serve.shipping.training_rows import require_no_rows

WIDTH = 11
SMALL = ("backbone.width=16", "backbone.depth=1")
pytestmark = pytest.mark.usefixtures("shared_onnx_registry")


def patients(rows=150, answer="y"):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, WIDTH)).round(4)).add_prefix("x")
    signal = np.sin(2 * frame.x0) + frame.x1 + 0.2 * random.normal(size=rows)
    return frame.assign(**{answer: signal if answer == "t" else np.where(signal > 0, "ill", "ok")})


def rows_among(arrays, rows):
    """Count the rows that the arrays hold in standard units, or under any rising map of a column.

    Under such a map, the rows of a large enough sample keep their ranks in every column.
    """
    standard, count = (rows - rows.mean(0)) / rows.std(0), 0
    for array in arrays:
        for matrix in (array, array.T):
            if matrix.shape[-1:] != (WIDTH,) or matrix.dtype.kind != "f":
                continue
            matrix = matrix.reshape(-1, WIDTH)
            pairs = [(matrix, rows), (matrix, standard)]
            pairs.append((matrix, 0.5 * standard - 0.02 * standard**3))  # about asinh(x / 2)
            if len(matrix) >= 30:
                pairs.append([4 * rankdata(m, axis=0) / len(m) for m in (matrix, rows)])
            for held, known in pairs:
                gaps = abs(held[:, None] - known).mean(2)
                count = max(count, int((gaps.min(0) < 0.1 * known.std()).sum()))
    return count


def shipped_arrays(folder):
    """Yield every tensor of the graph, and every array of numbers in the manifest."""
    import onnx

    graph = onnx.load(folder / "model.onnx").graph
    constants = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
    yield from map(onnx.numpy_helper.to_array, (*graph.initializer, *constants))
    pending = [json.loads((folder / "manifest.json").read_text())]
    while pending:
        part = pending.pop()
        if isinstance(part, dict | list):
            pending += part.values() if isinstance(part, dict) else part
        if isinstance(part, list) and len(part) == WIDTH and isinstance(part[0], float | list):
            yield np.array(part, float)


def is_refused(model):
    try:
        require_no_rows(model, "It")
    except uqbench.UserError:
        return True
    return False


def tensors_of(model):
    return [tensor.numpy() for tensor in model.state_dict().values()]


@pytest.fixture
def of_patients(evaluated):
    """Evaluate a method on a table, whose column y has classes or whose t is the target."""

    def run(frame, method, *overrides):
        answer = {"target": "t"} if "t" in frame else {"label": "y"}
        return evaluated(f"method={method}", *QUICK, *overrides, data=frame, **answer)

    return run


@pytest.mark.parametrize(
    ("method", "task"),
    [(name, task) for task in ("classification", "regression") for name in options("method", task)],
)
def test_every_method_holds_no_row_or_says_that_it_does(fit, tmp_path_factory, method, task):
    """Where a method takes the inputs for its features, whatever it keeps of them can be seen."""
    answer = "t" if task == "regression" else "y"
    file = saved(tmp_path_factory.getbasetemp() / f"patients-{answer}.csv", patients(answer=answer))
    words = (f"method={method}", "dataset=table", f"dataset.path={file}", *QUICK)
    words += ("dataset.target=t" if answer == "t" else "dataset.label=y",)
    words += (*fewer(*words),)
    try:
        fitted = fit(*words, "backbone=identity")
    except uqbench.UserError:  # it needs an encoder
        fitted = fit(*words, *SMALL)
    held = rows_among(tensors_of(fitted.model), fitted.inputs("train").astype(float))
    holds_rows = method in ("gp", "knn")
    assert (held > 0) == holds_rows
    assert is_refused(fitted.model) == (holds_rows or (method, task) == ("forest", "regression"))


def test_the_default_model_ships_without_a_row_and_gives_the_answers_of_its_run(cli):
    saved(Path("t.csv"), frame := patients())
    quick = [word for word in fewer("method=blend") if "method.steps" not in word]
    data = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "figures=false")
    cli("choose", "method=blend", *data, *quick, "workers=1")
    stored = torch.load("outputs/chosen/model.pt")["state"]
    for part in ("inducing", "members.forest.", "table_network."):
        assert any(part in name for name in stored), part
    with quick_export():
        cli("ship", "outputs/chosen", "--out", "shipped")
    assert rows_among(shipped_arrays(Path("shipped")), frame.drop(columns="y").to_numpy()) == 0
    actual = pd.DataFrame(shipped_predict("shipped")(frame[:9]))
    expected = uqbench.load("outputs/chosen").predict(frame[:9]).to_frame()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_method_that_is_its_rows_ships_only_with_them(cli, of_patients):
    model = of_patients(patients(), "gp", "method.steps=3").model
    run = model.save("run")
    assert "--with-rows" in cli("ship", run, "--out", "shipped", status=1).message
    with pytest.raises(uqbench.UserError, match=r"inducing points of gp.*with_rows=True"):
        model.ship("shipped")
    assert not Path("shipped").exists()
    with quick_export():
        cli("ship", run, "--out", "shipped", "--with-rows")
    rows = patients().drop(columns="y").to_numpy()
    assert rows_among(shipped_arrays(Path("shipped")), rows) > 50


@pytest.mark.parametrize(
    "words",
    [
        "softmax score=knn",
        "ensemble method.members=2 method@method.base=knn method.base.k=5",
        "bag method.folds=2 method@method.base=gp method.base.steps=3",
        "blend method.folds=2 method.members.gp.inducing_points=rows method.members.gp.steps=3",
    ],
)
def test_rows_are_found_in_any_part_of_a_model(of_patients, tmp_path, words):
    model = of_patients(patients(), *words.split()).model
    with pytest.raises(uqbench.UserError, match="--with-rows"):
        model.ship(tmp_path)


@pytest.mark.parametrize(
    ("method", "pattern"), [("gp", "choice/*/*/*/gp-*"), ("knn", "outputs/*/*/*/knn-*")]
)
def test_a_run_of_an_earlier_release_that_holds_rows_is_refused(cli, method, pattern):
    (run,) = (ROOT / "tests/release/format_2").glob(f"{pattern}/seed0")
    assert f"of {method}, which" in cli("ship", run, "--out", "shipped", status=1).message


@pytest.mark.parametrize("method", ["ddu", "mahalanobis", "discriminant"])
def test_the_mean_of_a_tiny_class_is_a_row(of_patients, tmp_path, method):
    frame = patients()
    frame.loc[:3, "y"] = "rare"
    model = of_patients(frame, method).model
    with pytest.raises(uqbench.UserError, match="the class rare"):
        model.ship(tmp_path)


@pytest.mark.parametrize(("least_rows", "count"), [(1, 1), (3, 0)])
def test_the_default_discriminant_keeps_no_mean_of_a_single_row(of_patients, least_rows, count):
    frame = patients()
    frame.loc[0, "y"] = "rare"
    result = of_patients(frame, "discriminant", f"method.least_rows={least_rows}")
    assert rows_among(tensors_of(result.model.module), frame.drop(columns="y").to_numpy()) == count


def test_copies_of_a_row_make_neither_a_cluster_nor_an_inducing_point(of_patients):
    frame = patients(60)
    copies = pd.concat([frame] * 12, ignore_index=True)
    model = of_patients(copies, "gp", "method.inducing_points=blurred").model.module
    clusters = model.unfamiliarity.clusters
    centres = clusters.centres @ clusters.whitening.inverse() @ clusters.axes.T
    posterior = model.predictor.model.posterior
    arrays = [centres.numpy(), (posterior.inducing * posterior.lengths).numpy()]
    assert rows_among(arrays, frame.drop(columns="y").to_numpy()) == 0


def test_no_leaf_of_the_default_forest_is_the_target_of_one_row(of_patients):
    frame = patients(answer="t")
    frame["t"] = np.sign(frame.t) + frame.t / 9
    words = ("method.folds=2", "method.members.forest.trees=5", "method.steps=10")
    forest = of_patients(frame, "blend", *words).model.module.predictor.members["forest"]
    (trees,) = (part for part in forest.modules() if isinstance(part, Forest))
    mean, square = 6 * trees.values.double().T  # each of five trees counts for a sixth
    assert (square - mean**2).min() > 1e-6


def test_the_default_model_of_images_holds_no_row(fit, tmp_path):
    random = np.random.default_rng(0)
    for index in range(60):
        (folder := tmp_path / f"class{index % 2}").mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 255, (8, 8), np.uint8)).save(folder / f"{index}.png")
    words = ("method=blend_networks", "dataset=image_folder", f"dataset.path={tmp_path}", *QUICK)
    assert not is_refused(fit(*words, *fewer(*words)).model)
