"""What the tests of shipping share: exported models, and ways to run their predict.py."""

import gc
import runpy
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest

from tests.data.samples import answers
from tests.support import experiment

TOWNS = np.random.default_rng(1).choice(["Zürich", "Köln", "ann@example.org"], 1000)
TABLE = answers().assign(town=TOWNS)
# Runs predict.py where all but the named packages and the standard library fails to import.
_ALONE = """
import runpy, sys
packages = sys.argv.pop(1).split()
class Only:
    def find_spec(self, name, *_):
        is_allowed = name.partition(".")[0] in {*packages, *sys.stdlib_module_names}
        if not (is_allowed or name.startswith("uqbench_runtime")):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Only())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Shipment(NamedTuple):
    run: Path
    folder: Path


def alone(*arguments, folder="shipped", packages="numpy onnxruntime"):
    """Run a folder's predict.py in a new process that has only these packages."""
    command = [sys.executable, "-c", _ALONE, packages, f"{folder}/predict.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def run_script(folder, *arguments):
    """Run a folder's predict.py in this process, without chardet. Return its error, if any."""
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        _compiling_once(),
        patch("gc.set_threshold"),
        patch("sys.setswitchinterval"),
    ):
        monkeypatch.setitem(sys.modules, "chardet", None)
        monkeypatch.setattr(sys, "argv", ["predict.py", *map(str, arguments)])
        try:
            runpy.run_path(f"{folder}/predict.py", run_name="__main__")
        except SystemExit as stopped:
            return stopped.code
    return None


def load_script(folder):
    """Import a folder's predict.py, and return its names."""
    with _compiling_once():
        return runpy.run_path(f"{folder}/predict.py")


def shipped_predict(folder):
    """Return the function `predict` of a folder's predict.py."""
    return load_script(folder)["predict"]


@contextmanager
def quick_export():
    """Ship without collecting garbage, and without the tracebacks that `ship` drops anyway."""
    gc.disable()
    try:
        with (
            _compiling_once(),
            patch("torch.fx.config.do_not_emit_stack_traces", True, create=True),
        ):
            yield
    finally:
        gc.enable()


def shared_shipment(tmp_path_factory, flipped=False):
    """Store and ship a logistic model of TABLE, or of one whose column a has the other sign.

    All tests get the same folders, and must not change them.
    """
    return _shipment(tmp_path_factory.getbasetemp() / f"shipment-{flipped}", flipped)


@cache
def _shipment(folder, flipped):
    from uqbench.pipeline.evaluate import evaluate

    table = TABLE.assign(a=-TABLE.a) if flipped else TABLE
    model = evaluate(experiment("method=logistic", data=table, label="y")).model
    with quick_export():
        return Shipment(model.save(folder / "run"), model.ship(folder / "shipped"))


def _compiling_once():
    """Share the bytecode of shipped modules, whose compiling takes longer than most fits."""

    def source_to_code(_, source, path):
        _, package, module = path.rpartition("uqbench_runtime")
        return _compile(source, package + module)

    return patch.object(SourceFileLoader, "source_to_code", source_to_code)


@cache
def _compile(source, path):
    return compile(source, path, "exec", dont_inherit=True)
