"""A shipped folder predicts only if it is whole, and an interrupted `ship` can be repeated."""

import json
import shutil
from pathlib import Path

import pytest

from tests.api.conftest import shared_onnx_registry  # noqa: F401
from tests.shipments import shared_shipment, shipped_predict
from uqbench.serve.shipping.shipment import _publish, _require_no_foreign_files, _shipped_files

ROW = {"a": 0.3, "b": -0.1, "c": 0.0, "town": "Köln"}
pytestmark = pytest.mark.usefixtures("shared_onnx_registry")


@pytest.fixture
def old(tmp_path_factory):
    return shared_shipment(tmp_path_factory).folder


@pytest.fixture
def new(tmp_path_factory):
    return shared_shipment(tmp_path_factory, flipped=True).folder


def probability(folder):
    (row,) = shipped_predict(folder)(ROW)
    return row["prob_yes"]


def publish_interrupted(built, out, n_steps):
    """Interrupt the publishing once it has copied or renamed so many files."""
    budget = iter(range(n_steps))

    def counted(function):
        def step(*arguments):
            if next(budget, None) is None:
                raise KeyboardInterrupt
            return function(*arguments)

        return step

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "copy", counted(shutil.copy))
        patch.setattr(Path, "replace", counted(Path.replace))
        with pytest.raises(KeyboardInterrupt):
            _publish(built, out)


@pytest.mark.parametrize("has_earlier", [False, True])
def test_an_interruption_leaves_no_mixture_and_no_obstacle(old, new, tmp_path, has_earlier):
    n_files = len(_shipped_files(new))  # each is copied, and then each is renamed
    old_answer, new_answer = probability(old), probability(new)
    assert old_answer != new_answer
    # The files between the graph and the script are the modules, which are all treated alike.
    for n_steps in (0, 1, n_files - 1, *range(n_files, n_files + 4), 2 * n_files - 1):
        out = tmp_path / str(n_steps)
        if has_earlier:
            shutil.copytree(old, out, ignore=shutil.ignore_patterns("__pycache__"))
        publish_interrupted(new, out, n_steps)
        assert not (out / "predict.py").exists() or probability(out) in (old_answer, new_answer)
        _require_no_foreign_files(out)
        _publish(new, out)
        assert probability(out) == new_answer


def without_checksums(manifest):
    content = json.loads(manifest.read_text())
    del content["checksums"]
    return json.dumps(content).encode()


def test_files_of_two_shipments_do_not_predict(old, new, tmp_path):
    faults = {
        "another graph": ("model.onnx", (old / "model.onnx").read_bytes()),
        "another manifest": ("manifest.json", (old / "manifest.json").read_bytes()),
        "an earlier release's manifest": (
            "manifest.json",
            without_checksums(new / "manifest.json"),
        ),
        "half a graph": ("model.onnx", (new / "model.onnx").read_bytes()[:500]),
    }
    for fault, (name, content) in faults.items():
        folder = shutil.copytree(new, tmp_path / fault)
        (folder / name).write_bytes(content)
        with pytest.raises(ValueError, match="from another shipment"):
            probability(folder)


def test_a_folder_without_its_package_says_so(new, tmp_path):
    folder = shutil.copytree(new, tmp_path / "copy", ignore=shutil.ignore_patterns("uqbench_*"))
    with pytest.raises(ImportError, match="Copy the whole folder"):
        probability(folder)
