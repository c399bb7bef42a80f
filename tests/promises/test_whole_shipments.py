"""A shipped folder predicts only if it is whole, and an interrupted `ship` can be repeated."""

import json
import shutil
from pathlib import Path
from runpy import run_path

import pytest

from tests.api.conftest import shared_onnx_registry, simple_unfamiliarity  # noqa: F401
from tests.data.samples import answers

ROW = {"a": 0.3, "b": -0.1, "c": 0.0}
pytestmark = pytest.mark.usefixtures("shared_onnx_registry", "simple_unfamiliarity")


def probability(folder):
    (row,) = run_path(f"{folder}/predict.py")["predict"](ROW)
    return row["prob_yes"]


@pytest.fixture
def two_shipments(cli, fitted):
    """The folders old and new, of two models, and the run of the new one."""
    for name, table in (("old", answers()), ("new", answers().assign(a=-answers().a))):
        run = fitted(table)
        cli("ship", run.path, "--out", name)
    return run


def test_an_interruption_at_any_step_leaves_no_mixture_and_no_obstacle(
    cli, two_shipments, monkeypatch
):
    from uqbench.serve.shipping.folder import _publish, _require_no_foreign_files, _shipped_files

    whole = {probability("old"), probability("new")}
    n_files = len(_shipped_files(Path("new")))  # each is copied, and then each is renamed
    for has_earlier in (False, True):
        for steps in (0, 1, n_files - 1, *range(n_files, n_files + 4), 2 * n_files - 1):
            out, budget = Path(f"out-{has_earlier}-{steps}"), iter(range(steps))
            if has_earlier:
                shutil.copytree("old", out)

            def interrupted(function, budget=budget):
                def step(*arguments):
                    if next(budget, None) is None:
                        raise KeyboardInterrupt
                    return function(*arguments)

                return step

            with monkeypatch.context() as patch:
                patch.setattr(shutil, "copy", interrupted(shutil.copy))
                patch.setattr(Path, "replace", interrupted(Path.replace))
                with pytest.raises(KeyboardInterrupt):
                    _publish(Path("new"), out)
            assert not (out / "predict.py").exists() or probability(out) in whole
            _require_no_foreign_files(out)
    for out in (f"out-False-{n_files + 1}", f"out-True-{2 * n_files - 1}"):
        cli("ship", two_shipments.path, "--out", out)
        assert probability(out) == probability("new")


def test_files_of_two_shipments_do_not_predict(two_shipments):
    manifest = json.loads(Path("new/manifest.json").read_text())
    del manifest["checksums"]
    faults = {
        "another graph": ("model.onnx", Path("old/model.onnx").read_bytes()),
        "another manifest": ("manifest.json", Path("old/manifest.json").read_bytes()),
        "an earlier release's manifest": ("manifest.json", json.dumps(manifest).encode()),
        "half a graph": ("model.onnx", Path("new/model.onnx").read_bytes()[:500]),
    }
    for fault, (name, content) in faults.items():
        shutil.copytree("new", fault)
        Path(fault, name).write_bytes(content)
        with pytest.raises(ValueError, match="from another shipment"):
            probability(fault)
