"""Which edits redo a run, which retrain it, and which do neither."""

import importlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from scripts.vouch import tracked_sources
from tests.support import QUICK, ROOT, runs
from uqbench import Stage
from uqbench.system.code.marks import code_marks
from uqbench.system.code.syntax import digest_tree, essence

SOURCE = """
import torch
from torch import sin as wave

def loss(values, scale=2):
    if scale < 0:
        raise ValueError("negative")
    return scale * wave(torch.einsum("i, i", values, values))
"""


def hashed(source):
    return digest_tree(essence(source))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import torch", '"""About it."""\nimport torch  # a comment'),
        ("    if scale", '    """About it."""\n\n    if scale'),
        ('"negative"', 'f"The scale {scale} is negative."'),
        ("\ndef loss(values,", "from torch import Tensor\ndef loss(values: Tensor,"),
        ("    return", '    fix = f"Lower {scale}."\n    ctx.warn(fix)\n    return'),
        ("    return", '    print(values.shape)\n    logger.info("here")\n    return'),
        ("(values, scale=2)", "(\n    values,\n    scale = 2,\n)"),
    ],
)
def test_words_and_layout_do_not_count(old, new):
    assert old in SOURCE
    assert hashed(SOURCE.replace(old, new)) == hashed(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale=2", "scale=2.5"),
        ("scale *", "-scale *"),
        ("sin as", "cos as"),
        ("i, i", "i, j"),
        ("    return", "    print(values.zero_())\n    return"),
        ("    return", "    if not TYPE_CHECKING:\n        scale = 0\n    return"),
        ("scale < 0", "scale < 3"),
        ("import torch", "import torch, my_patches"),
        ("    return", "    values.zero_()\n    return"),
    ],
)
def test_whatever_computes_counts(old, new):
    assert hashed(SOURCE.replace(old, new)) != hashed(SOURCE)


def test_this_version_has_vouched_for_its_code():
    assert not any(
        not mark.startswith("revision") for mark in code_marks(*tracked_sources()).values()
    ), "run python -m scripts.vouch"


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda: importlib.import_module("lazy_user")
    for name in [name for name in sys.modules if name.startswith("lazy_")]:
        del sys.modules[name]


def test_imports_are_followed_whether_or_not_they_ran(tmp_path, imported):
    (tmp_path / "lazy_user.py").write_text("def later():\n    from lazy_parts.deep import X")
    (tmp_path / "lazy_parts").mkdir()
    (deep := tmp_path / "lazy_parts/deep.py").write_text("X = 2")
    module = imported()
    other = code_marks(module.later)
    deep.write_text("X = 1")
    before = code_marks(module.later)
    module.later()
    assert code_marks(module.later) == before != other


@pytest.mark.parametrize("seen_before", [False, True])
def test_an_edit_counts_only_once_it_is_loaded(tmp_path, imported, seen_before):
    (file := tmp_path / "lazy_user.py").write_text("def factor():\n    return 1")
    module = imported()
    if seen_before:
        code_marks(module.factor)
    file.write_text("def factor():\n    return 2")
    stale = code_marks(module.factor)
    assert code_marks(importlib.reload(module).factor) != stale


@pytest.mark.parametrize(
    "make",
    [float, lambda v: np.full(2, v), lambda v: torch.full((2,), v), lambda v: {"a": {v, "b"}}],
)
def test_a_class_without_a_file_is_hashed_with_the_values_that_it_reads(make):
    def stage(value):
        def helper():
            return value

        @dataclass(frozen=True, kw_only=True)
        class Scaled(Stage):
            def loss(self, network, batch, progress):
                return helper() * super().loss(network, batch, progress)[0], None

        return code_marks(Scaled)

    assert stage(make(1)) == stage(make(1)) != stage(make(2))


@pytest.mark.parametrize(
    "cell",
    [
        "@functools.cache\ndef helper(): return VALUE",
        "def scaled(f):\n    return functools.wraps(f)(lambda: VALUE * f())\n"
        "@scaled\ndef helper(): return 1",
        "def helper():\n    from lazy_value import X\n    return X",
    ],
)
def test_wrappers_and_imports_in_a_cell_are_followed(tmp_path, imported, cell):
    def marks(value):
        (tmp_path / "lazy_value.py").write_text(f"X = {value}")
        importlib.invalidate_caches()
        names = {"__name__": "__main__"}
        exec(f"import functools\n{cell.replace('VALUE', value)}\ndef use(): return helper()", names)
        return code_marks(names["use"])

    assert marks("1") == marks("1") != marks("2")


def test_a_plug_in_rests_on_the_modules_that_it_borrows(tmp_path, imported, monkeypatch):
    (tmp_path / "lazy_user.py").write_text("from uqbench.maths.flows import RadialFlows")
    monkeypatch.setattr("uqbench.system.code.marks._vouched", dict)
    assert "uqbench.maths.flows" in code_marks(imported().__name__)


def test_edits_to_uqbench_redo_only_what_they_can_alter(tmp_path, monkeypatch):
    for name in ("uqbench", "conf"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)

    def sweep_after(*edits):
        for file, old, new in edits:
            source = Path("uqbench", file).read_text()
            assert old in source
            Path("uqbench", file).write_text(source.replace(old, new, 1))
        words = ["-m", "method=knn,softmax", "wandb.mode=disabled", *QUICK]
        command = [sys.executable, "-B", "-m", "uqbench", *words]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return printed, [run.record().networks_trained for run in runs()]

    assert sweep_after()[1] == [1, 0]
    printed, trained = sweep_after(
        ("system/terminal.py", '"yellow"', '"magenta"'),
        ("engine/loop.py", "The one training loop.", "The loop."),
        ("engine/loop.py", "Lower trainer.lr", "Try a lower trainer.lr"),
        ("core/stage.py", "AUTO_EPOCHS = ", "# A comment.\nAUTO_EPOCHS = "),
        ("maths/flows.py", "math.sqrt(size)", "size"),
        ("methods/knn.py", ".norm(dim=1)", ".norm(dim=1) * 2"),
    )
    assert "the code of uqbench.methods.knn changed" in printed
    assert "1 finished, 1 skipped" in printed
    assert trained == [0, 0]
    printed, trained = sweep_after(("engine/optimiser.py", "_FIRST_RATE = 0.04", "_FIRST_RATE = 1"))
    assert printed.count("the code of uqbench.engine.optimiser changed") == 1
    assert trained == [1, 0]
