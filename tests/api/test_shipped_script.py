"""predict.py gives the result or the refusal of `uqbench predict`, on files as people save them."""

import json
from pathlib import Path
from runpy import run_path

import numpy as np
import pandas as pd
import pytest

from tests.api.test_shipping import alone
from tests.data.samples import answers, points, saved

TOWNS = np.random.default_rng(1).choice(["Zürich", "Köln", "ann@example.org"], 1000)
TABLE = answers().assign(town=TOWNS)
PLAIN = TABLE[:30].to_csv(index=False, lineterminator="\n")
SHALLOW = "backbone.depth=1"
SAME = {
    "semicolons": TABLE[:30].to_csv(index=False, sep=";", decimal=","),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "capitals": PLAIN.upper(),
    "a title and empty rows": f"Cases of May\n\n{PLAIN},,,,\n,,,,\n",
    "a long cell": TABLE[:30].assign(remark="x" * 140_000).to_csv(index=False),
}
REFUSED = {
    "two readings": ("a;b;c;town\n1,125;-1,750;1,250;Köln\n", "may mean 1125 or 1.125"),
    "a bad cell": (PLAIN + "1,much,3,no,Köln\n", "row 32, column b"),
    "a total": (PLAIN + "Total,1,2,,\n", "row 32, column a"),
    "an empty file": ("", "is empty"),
    "a header alone": ("a,b,c,town\n", "no rows"),
}
pytestmark = pytest.mark.usefixtures("shared_onnx_registry")


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_both_read_a_file_alike(cli, fitted):
    run = fitted(TABLE)
    cli("ship", run.path, "--out", "shipped")
    cli("predict", run.path, saved(Path("new.csv"), PLAIN), "--out", "wanted.csv")
    wanted = pd.read_csv("wanted.csv").drop(columns="input")
    for name, content in SAME.items():
        cli("predict", run.path, saved(Path("new.csv"), content), "--out", "ours.csv")
        assert alone("new.csv", "--out", "theirs.csv").returncode == 0, name
        ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("theirs.csv")
        pd.testing.assert_frame_equal(theirs, ours, atol=1e-5, obj=name)
        pd.testing.assert_frame_equal(ours.drop(columns="input"), wanted, obj=name)
    for name, (content, cause) in REFUSED.items():
        ours = cli(
            "predict", run.path, saved(Path("new.csv"), content), "--out", "no.csv", status=1
        )
        theirs = alone("new.csv", "--out", "no.csv")
        assert cause in ours.message, name
        assert (theirs.returncode, theirs.stderr.split()) == (1, ours.message.split())
    assert not Path("no.csv").exists()

    saved(Path("new.csv"), REFUSED["a bad cell"][0])
    cli("predict", run.path, "new.csv", "--out", "ours.csv", "--bad-rows", "mark")
    alone("new.csv", "--out", "theirs.csv", "--bad-rows", "mark")
    pd.testing.assert_frame_equal(pd.read_csv("theirs.csv"), pd.read_csv("ours.csv"), atol=1e-5)
    assert "not a file of predictions" in alone("new.csv", "--out", "t.csv").stderr

    for file in Path("shipped").rglob("*.*"):
        assert b"example.org" not in file.read_bytes()
    with pytest.raises(ValueError, match="no column b"):
        run_path("shipped/predict.py")["predict"]({"a": 1})


@pytest.mark.usefixtures("simple_unfamiliarity")
@pytest.mark.parametrize(("offset", "unit"), [(5e-9, 1e-9), (1_700_000_060, 1)])
@pytest.mark.parametrize("method", ["gaussian", "quantile"])
def test_a_target_keeps_its_precision_in_any_unit(cli, fitted, method, offset, unit):
    table = points().assign(t=offset + unit * (2 * TABLE.a + 0.3 * points(seed=1).a))
    cli(
        "ship",
        (run := fitted(table, method, "trainer.epochs=10", SHALLOW)).path,
        "--out",
        "shipped",
    )
    cli("predict", run.path, "t.csv", "--out", "ours.csv")
    alone("t.csv", "--out", "theirs.csv")
    ours, theirs = (pd.read_csv(f"{n}.csv")[["mean", "low", "high"]] for n in ("ours", "theirs"))
    assert (abs(ours - theirs) / unit).max(axis=None) < 1e-3
    assert table.t.between(theirs.low, theirs.high).mean() > 0.8


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_graph_that_rounds_a_large_target_is_refused(cli, fitted, monkeypatch):
    run = fitted(
        points().assign(t=1_700_000_060 + TABLE.a + TABLE.b),
        "gaussian",
        "trainer.epochs=2",
        SHALLOW,
    )
    monkeypatch.setattr(
        "uqbench.serve.shipping.graph._EndToEnd.forward",
        lambda self, inputs: tuple(v.float() for v in self.model(inputs).arrays().values()),
    )
    assert "gives another mean" in cli("ship", run.path, "--out", "shipped", status=1).message


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_an_earlier_shipment_is_kept_and_large_weights_get_a_file(cli, fitted, monkeypatch):
    run = fitted(TABLE, "softmax", "trainer=smoke", SHALLOW)
    with monkeypatch.context() as patched:
        patched.setattr("uqbench.serve.shipping.graph._MAX_INLINE_BYTES", 1000)
        cli("ship", run.path, "--out", "shipped")
    assert (
        Path("shipped/model.onnx.data").stat().st_size > Path("shipped/model.onnx").stat().st_size
    )
    assert alone("t.csv", "--out", "p.csv").returncode == 0
    script = Path("shipped/predict.py")
    script.write_text(script.read_text() + "# my edit\n")
    assert "is kept in" in cli("ship", run.path, "--out", "shipped", "metrics.alpha=0.2").out
    (kept,) = Path("shipped/replaced").iterdir()
    assert (kept / "predict.py").read_text().endswith("# my edit\n")
    assert json.loads((kept / "manifest.json").read_text())["thresholds"]["alpha"] == 0.1
    assert (kept / "model.onnx.data").exists()
    assert not Path("shipped/model.onnx.data").exists()
