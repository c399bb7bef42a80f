"""Which edits redo a run, which retrain it, and which do neither."""

import copy
import importlib
import sys
from dataclasses import dataclass, field
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
import torch

from tests.support import QUICK, runs
from uqbench import Stage
from uqbench.system.revisions import EVALUATION, REVISIONS, code_versions

SOURCE = """
import torch
from torch import sin as wave

def loss(values, scale=2):
    if scale < 0:
        raise ValueError("negative")
    return scale * wave(torch.einsum("i, i", values, values))
"""


@pytest.fixture
def hashed(tmp_path, imported):
    def hash_source(source):
        (tmp_path / "lazy_user.py").write_text(source)
        importlib.invalidate_caches()
        return code_versions("lazy_user")["lazy_user"]

    return hash_source


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import torch", '"""About it."""\nimport torch  # a comment'),
        ("    if scale", '    """About it."""\n\n    if scale'),
        ("(values, scale=2)", "(\n    values,\n    scale = 2,\n)"),
    ],
)
def test_words_and_layout_do_not_count(hashed, old, new):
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
def test_whatever_computes_counts(hashed, old, new):
    assert hashed(SOURCE.replace(old, new)) != hashed(SOURCE)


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
    other = code_versions(module.later)
    deep.write_text("X = 1")
    before = code_versions(module.later)
    module.later()
    assert code_versions(module.later) == before != other


def test_a_module_that_two_roots_share_is_followed_from_each(tmp_path, imported):
    (tmp_path / "lazy_parts").mkdir()
    (tmp_path / "lazy_user.py").write_text("import lazy_parts.inner")
    (tmp_path / "lazy_parts/inner.py").write_text("import lazy_outer")
    (tmp_path / "lazy_outer.py").write_text("X = 1")
    assert "lazy_outer" not in code_versions("lazy_parts.inner")
    assert "lazy_outer" in code_versions("lazy_parts.inner", "lazy_user")


def test_an_edit_counts_only_once_it_is_loaded(tmp_path, imported):
    (file := tmp_path / "lazy_user.py").write_text("def factor():\n    return 1")
    code_versions((module := imported()).factor)
    file.write_text("def factor():\n    return 2")
    stale = code_versions(module.factor)
    assert code_versions(importlib.reload(module).factor) != stale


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

        return code_versions(Scaled)

    assert stage(make(1)) == stage(make(1)) != stage(make(2))


def test_a_default_factory_counts():
    def stage(value):
        @dataclass(frozen=True, kw_only=True)
        class Weighted(Stage):
            weights: list = field(default_factory=lambda: [value])

        return code_versions(Weighted)

    assert stage(1) == stage(1) != stage(2)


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
    def versions(value):
        (tmp_path / "lazy_value.py").write_text(f"X = {value}")
        importlib.invalidate_caches()
        source = f"import functools\n{cell.replace('VALUE', value)}\ndef use(): return helper()"
        return code_versions(in_a_cell(source)["use"])

    assert versions("1") == versions("1") != versions("2")


def in_a_cell(source):
    """Run source as a notebook would, and return the names that it defines."""
    names = {"__name__": "__main__"}
    exec(source, names)
    return names


CELL = """
import enum
from dataclasses import dataclass
from uqbench import Stage

class Scale(enum.Enum):
    factor = 2

class Helper:
    @property
    def offset(self):
        return 0.25

@dataclass(frozen=True, kw_only=True)
class Shifted(Stage):
    weight: float = 0.5

    def loss(self, network, batch, progress):
        loss, logits = super().loss(network, batch, progress)
        return Scale.factor.value * loss + Helper().offset, logits
"""


@pytest.mark.parametrize(
    ("old", "new"), [("= 2", "= 3"), ("0.25", "0.75"), ("0.5", "0.6"), ("loss +", "loss -")]
)
def test_any_edit_of_a_cell_counts(old, new):
    before, again, edited = (
        code_versions(in_a_cell(source)["Shifted"])
        for source in (CELL, CELL, CELL.replace(old, new))
    )
    assert before == again != edited


def test_a_class_keeps_its_hash_when_it_is_sent_to_a_worker():
    names = in_a_cell(CELL)
    before = code_versions(names["Shifted"])
    copy.copy(names["Helper"]())
    sent = cloudpickle.loads(cloudpickle.dumps(names["Shifted"]()))
    assert code_versions(type(sent)) == before


def test_what_cannot_be_pickled_whole_never_counts_as_unchanged(monkeypatch):
    locked = in_a_cell("import threading\nLOCK = threading.Lock()\ndef use(): return LOCK")["use"]
    assert code_versions(locked) != code_versions(locked)

    monkeypatch.setitem(sys.modules, "in_memory", module := ModuleType("in_memory"))
    exec("def use(): return 1", vars(module))
    assert code_versions(module.use) != code_versions(module.use)


def test_each_revision_names_a_module():
    assert all(map(importlib.import_module, REVISIONS.keys() - {EVALUATION}))


def test_a_revision_redoes_only_what_it_can_alter(cli, monkeypatch):
    def sweep():
        printed = cli("-m", "method=dropout,softmax", "workers=1", "backbone.width=8", *QUICK).out
        return printed, [run.record().networks_trained for run in runs()]

    sweep()
    monkeypatch.setitem(REVISIONS, "uqbench.methods.softmax", 1)
    printed, trained = sweep()
    assert "the code of uqbench.methods.softmax changed" in printed
    assert ("1 finished, 1 skipped" in printed, trained) == (True, [1, 0])
    monkeypatch.setitem(REVISIONS, "uqbench.engine.context", 1)
    assert sweep()[1] == [1, 1]


def test_a_relative_import_outside_a_package_is_passed_over(tmp_path, imported):
    source = "try:\n    from . import parts\nexcept ImportError:\n    pass\ndef later(): ..."
    (tmp_path / "lazy_user.py").write_text(source)
    assert list(code_versions(imported().later)) == ["lazy_user"]
