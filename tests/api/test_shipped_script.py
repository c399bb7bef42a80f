"""predict.py gives the result or the refusal of `uqbench predict`, on files as people save them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import uqbench
from tests.data.samples import points, saved
from tests.shipments import (
    TABLE,
    load_script,
    quick_export,
    run_script,
    shared_shipment,
    shipped_predict,
)

PLAIN = TABLE[:30].to_csv(index=False, lineterminator="\n")
ROW = {"a": 1.5, "b": 0.0, "c": 0.0, "town": "Köln"}
SHALLOW = "backbone.depth=1"
SAME = {
    "semicolons": TABLE[:30].to_csv(index=False, sep=";", decimal=","),
    "UTF-8 with a BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a BOM": PLAIN.encode("utf-16-le"),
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


@pytest.fixture(scope="module")
def shipment(tmp_path_factory, shared_onnx_registry):
    return shared_shipment(tmp_path_factory)


@pytest.mark.parametrize("name", SAME)
def test_both_read_a_file_alike(cli, shipment, name):
    cli("predict", shipment.run, saved(Path("new.csv"), SAME[name]), "--out", "ours.csv")
    assert run_script(shipment.folder, "new.csv", "--out", "theirs.csv") is None
    ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("theirs.csv")
    pd.testing.assert_frame_equal(theirs, ours, atol=1e-5)
    expected = uqbench.load(shipment.run).predict(TABLE[:30]).probs
    assert ours[["prob_no", "prob_yes"]].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse_a_file_alike(cli, shipment, name):
    content, cause = REFUSED[name]
    arguments = (saved(Path("new.csv"), content), "--out", "no.csv")
    message = cli("predict", shipment.run, *arguments, status=1).message
    assert cause in message
    assert run_script(shipment.folder, *arguments).split() == message.split()
    assert not Path("no.csv").exists()


def test_both_mark_a_bad_row_alike(cli, shipment):
    file = saved(Path("new.csv"), REFUSED["a bad cell"][0])
    cli("predict", shipment.run, file, "--out", "ours.csv", "--bad-rows", "mark")
    run_script(shipment.folder, file, "--out", "theirs.csv", "--bad-rows", "mark")
    pd.testing.assert_frame_equal(pd.read_csv("theirs.csv"), pd.read_csv("ours.csv"), atol=1e-5)


def test_the_script_overwrites_no_other_table(shipment, tmp_path):
    file, other = saved(tmp_path / "new.csv", PLAIN), saved(tmp_path / "other.csv", PLAIN)
    assert "not a file of predictions" in run_script(shipment.folder, file, "--out", other)


def test_without_chardet_only_the_code_page_of_training_is_read(shipment, tmp_path):
    file, out = saved(tmp_path / "new.csv", PLAIN.encode("cp1252")), tmp_path / "p.csv"
    assert "is not UTF-8" in run_script(shipment.folder, file, "--out", out)

    folder = shutil.copytree(shipment.folder, tmp_path / "trained on cp1252")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["reading"]["table"]["encoding"] = "cp1252"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    for encoding in ("cp1252", "utf-8"):
        run_script(folder, saved(file, PLAIN.encode(encoding)), "--out", out, "--keep", "town")
        assert pd.read_csv(out).town.tolist() == TABLE.town[:30].tolist()


def test_no_shipped_file_names_a_category(shipment):
    files = [file for file in shipment.folder.rglob("*") if file.is_file()]
    assert len(files) > 20
    assert not [file for file in files if b"example.org" in file.read_bytes()]


def test_a_bad_row_raises_a_value_error(shipment):
    with pytest.raises(ValueError, match="no column b"):
        shipped_predict(shipment.folder)({"a": 1})


def test_two_folders_in_one_process_each_run_their_own_code(shipment, tmp_path, tmp_path_factory):
    other = shared_shipment(tmp_path_factory, flipped=True)
    edited = shutil.copytree(other.folder, tmp_path / "edited")
    with (edited / "uqbench_runtime/runtime/shipped_model.py").open("a") as module:
        module.write("ShippedModel.is_edited = True\n")
    first, second = load_script(shipment.folder), load_script(edited)
    assert second["Model"].is_edited
    assert not hasattr(first["Model"], "is_edited")
    assert [script["predict"](ROW)[0]["class"] for script in (first, second)] == ["yes", "no"]


def test_a_service_imports_the_script_from_another_directory(shipment, tmp_path):
    service = (
        f"import sys; sys.path.append({str(shipment.folder)!r})\n"
        "from predict import FOLDER, Model, predict\n"
        f"assert Model(FOLDER).predict({ROW!a}) == predict({ROW!a})\n"
        "assert 'uqbench' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", service], cwd=tmp_path, check=True)


@pytest.mark.usefixtures("shared_onnx_registry", "simple_unfamiliarity")
@pytest.mark.parametrize(("offset", "unit"), [(5e-9, 1e-9), (1_700_000_060, 1)])
@pytest.mark.parametrize("method", ["gaussian", "quantile"])
def test_a_target_keeps_its_precision_in_any_unit(evaluated, tmp_path, method, offset, unit):
    table = points().assign(t=offset + unit * (2 * TABLE.a + 0.3 * points(seed=1).a))
    options = (f"method={method}", "trainer.epochs=10", SHALLOW)
    model = evaluated(*options, data=table, target="t").model
    with quick_export():
        folder = model.ship(tmp_path / "shipped")
    run_script(folder, saved(tmp_path / "t.csv", table), "--out", tmp_path / "p.csv")
    theirs = pd.read_csv(tmp_path / "p.csv")[["mean", "low", "high"]]
    ours = model.predict(table).to_frame()[theirs.columns]
    assert (abs(ours - theirs) / unit).max(axis=None) < 1e-3
    assert table.t.between(theirs.low, theirs.high).mean() > 0.8


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_a_graph_that_rounds_a_large_target_is_refused_and_no_file_is_lost(
    evaluated, shipment, tmp_path, monkeypatch
):
    table = points().assign(t=1_700_000_060 + TABLE.a + TABLE.b)
    model = evaluated("method=gaussian", "trainer.epochs=2", SHALLOW, data=table, target="t").model
    monkeypatch.setattr(
        "uqbench.serve.shipping.graph._EndToEnd.forward",
        lambda self, inputs: tuple(v.float() for v in self.model(inputs).arrays().values()),
    )
    earlier = shutil.copytree(shipment.folder, tmp_path / "shipped")
    with quick_export(), pytest.raises(uqbench.UserError, match="gives another mean"):
        model.ship(earlier)
    assert shipped_predict(earlier)(ROW) == shipped_predict(shipment.folder)(ROW)


@pytest.mark.usefixtures("simple_unfamiliarity")
def test_an_earlier_shipment_is_kept_and_large_weights_get_a_file(
    cli, evaluated, shipment, monkeypatch
):
    model = evaluated("method=softmax", "trainer=smoke", SHALLOW, data=TABLE, label="y").model
    with monkeypatch.context() as patched, quick_export():
        patched.setattr("uqbench.serve.shipping.graph._MAX_INLINE_BYTES", 1000)
        folder = model.ship("shipped")
    assert (folder / "model.onnx.data").stat().st_size > (folder / "model.onnx").stat().st_size
    with (folder / "predict.py").open("a") as script:
        script.write("# my edit\n")
    earlier_answer = shipped_predict(folder)(ROW)

    with quick_export():
        assert "is kept in" in cli("ship", shipment.run, "--out", folder, "metrics.alpha=0.2").out
    assert json.loads((folder / "manifest.json").read_text())["thresholds"]["alpha"] == 0.2
    assert not (folder / "model.onnx.data").exists()
    (kept,) = (folder / "replaced").iterdir()
    assert (kept / "predict.py").read_text().endswith("# my edit\n")
    assert shipped_predict(kept)(ROW) == earlier_answer


@pytest.mark.parametrize("name", ["predict.py", "uqbench_runtime/mine.py"])
def test_a_file_of_the_user_is_not_overwritten(cli, shipment, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    assert "Choose another folder" in cli("ship", shipment.run, "--out", ".", status=1).message
    assert Path(name).read_text() == "mine"
