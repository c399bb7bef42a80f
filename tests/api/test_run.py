import csv
import inspect
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from tests.data.samples import birds, saved
from tests.support import QUICK, ROOT, only_run, runs, same_predictions
from uqbench import Method, Prediction, Predictor, Stage, UserError
from uqbench.results.folder import RunFolder

pytestmark = pytest.mark.usefixtures("cli")
SMALL = (*QUICK, "backbone.width=16")
SOFTMAX = ("method=softmax", *SMALL)


class Scaled(Predictor):
    def __init__(self, network, factor):
        super().__init__()
        self.network, self.factor = network, factor

    def forward(self, inputs):
        return Prediction.from_logits(self.factor * self.network(inputs))


@dataclass(frozen=True, kw_only=True)
class Sharp(Method):
    factor: float

    def fit(self, ctx):
        if self.factor == 0:
            raise RuntimeError("no factor")
        return Scaled(ctx.train(Stage()).network(), self.factor)

    def rebuild(self, blueprint):
        return Scaled(blueprint.network(), self.factor)


def test_results_have_the_columns_and_values_of_the_commands_files(cli):
    words = ("method=softmax,knn", "method.k=3", "seed=0,1", *SMALL)
    results = uqbench.run(*words)
    assert "0 finished, 4 skipped" in cli("-m", *words, "report=true").out
    table = pd.read_csv("outputs/results.csv", dtype={"config_id": str})
    assert [run.path for run in results.runs] == [
        Path("outputs", p).resolve() for p in results.table["path"]
    ]
    pd.testing.assert_frame_equal(results.table.sort_values("path", ignore_index=True), table)
    with Path("outputs/report/leaderboard.csv").open() as file:
        stored = list(csv.DictReader(file))
    board = results.leaderboard()
    assert list(board) == list(stored[0])
    assert list(board["nll_high"]) == [float(row["nll_high"]) for row in stored]
    assert f"{board['nll'][0]:.4f}" in repr(results)
    assert f"{board['nll'][0]:.4f}" in results._repr_html_()


@pytest.mark.parametrize(
    "given",
    [
        lambda frame: {"data": frame, "label": "kind"},
        lambda frame: {"data": frame, "label": frame["kind"]},
        lambda frame: {"data": frame, "label": frame["kind"].to_numpy()},
        lambda frame: {"data": frame.drop(columns="kind"), "label": frame["kind"].rename("mass")},
        lambda frame: {"data": (frame.drop(columns="kind"), frame["kind"].tolist())},
        lambda frame: {"data": frame.set_index("kind"), "label": "kind"},
        lambda frame: {"data": frame.rename(index=np.square).rename_axis("tag"), "label": "kind"},
        lambda frame: {"data": frame.rename(columns={"kind": "${a}, 'é'"}), "label": "${a}, 'é'"},
    ],
)
def test_a_dataframe_gives_the_result_of_its_file(cli, tmp_path, given):
    saved(tmp_path / "birds.csv", frame := birds())
    cli("dataset=table", "dataset.path=birds.csv", "dataset.label=kind", *SOFTMAX, "output_dir=a")
    (run,) = uqbench.run(*SOFTMAX, **given(frame)).runs
    assert same_predictions(RunFolder(run.path), only_run("a"))
    assert frame.equals(birds())


@pytest.mark.parametrize(
    "given",
    [
        lambda x, y: {"data": x, "label": y},
        lambda x, y: {"data": (torch.tensor(x), torch.tensor(y))},
        lambda x, y: {"data": {"x": x.tolist(), "y": pd.Series(y).astype(str)}},
    ],
)
def test_arrays_give_the_result_of_their_file(cli, given):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    np.savez("a.npz", x=x, y=y)
    cli("dataset=arrays", "dataset.path=a.npz", *SOFTMAX, "output_dir=a")
    (run,) = uqbench.run(*SOFTMAX, **given(x, y)).runs
    assert same_predictions(RunFolder(run.path), only_run("a"))


def test_an_edited_file_is_read_again_and_earlier_results_stay_as_they_were(tmp_path, capsys):
    words = ("dataset=table", "dataset.path=birds.csv", "dataset.label=kind", *SOFTMAX)
    saved(tmp_path / "birds.csv", birds())
    first = uqbench.run(*words)
    probs = first.runs[0].load().predict(birds()).probs
    saved(tmp_path / "birds.csv", birds().assign(mass=lambda frame: frame["mass"][::-1].to_numpy()))
    second = uqbench.run(*words)
    assert "the data changed" in capsys.readouterr().out
    assert first.leaderboard()["nll"][0] == pytest.approx(first.table["nll"][0])
    assert first.table["nll"][0] != second.table["nll"][0]
    assert "replaced" in first.runs[0].path.parts
    assert np.array_equal(first.runs[0].load().predict(birds()).probs, probs)


def test_own_methods_join_the_sweep_and_take_options():
    fixed = Sharp(name="double", ood_score="energy", factor=np.float64(2))
    assert list(uqbench.run(*SMALL, methods=[fixed]).table["ood_score"]) == ["energy"]
    results = uqbench.run(*SOFTMAX, "method.factor=0,1", methods=[Sharp])
    assert list(results.table["method"]) == ["softmax", "sharp"]
    assert results.table["nll"].nunique() == 1
    assert "RuntimeError: no factor" in results.failed[0]
    assert results.runs[1].load().predict(np.zeros((2, 8, 8))).probs.shape == (2, 8)


def test_names_stay_text_in_a_notebook():
    shown = uqbench.run(*SOFTMAX, "method.name='<i>'", "dataset.name='<u>'")._repr_html_()
    assert "&lt;i&gt;" in shown
    assert "<i>" not in shown
    assert "<u>" not in shown


@pytest.mark.parametrize(
    ("overrides", "keywords", "words"),
    [
        (["method=dud"], {}, "ddu"),
        (["--help"], {}, "not an override"),
        ([["method=ddu"]], {}, "not an override"),
        (["method=knn", "method.k=99999"], {}, "training examples"),
        (["output_dir=file/inside"], {}, "Cannot write"),
        ([], {"data": birds()}, "label="),
        ([], {"data": birds(), "label": "knd"}, "no column knd"),
        ([], {"data": birds(), "label": birds()["kind"][::-1]}, "different indexes"),
        ([], {"data": np.zeros((9, 2)), "label": np.zeros(8)}, "one row per example"),
        ([], {"data": np.zeros((2, 2)), "label": ["a", None]}, "None in row 1"),
        ([], {"data": "birds.csv", "label": "kind"}, "dataset.path"),
        ([], {"label": "kind"}, "goes with data="),
        (["dataset=mnist"], {"data": birds(), "label": "kind"}, "leave out dataset=mnist"),
        ([], {"methods": [Sharp]}, "method.factor needs a value"),
        (["method=glob(soft*)"], {"methods": [Sharp]}, "leaves out sharp"),
        ([], {"methods": [Scaled]}, "subclasses of Method"),
        ([], {"methods": [Sharp(name="ddu", ood_score="entropy", factor=1)]}, "another name"),
    ],
)
def test_a_mistake_raises_and_leaves_no_run(overrides, keywords, words):
    Path("file").touch()
    with pytest.raises(UserError, match=words):
        uqbench.run(*overrides, **keywords)
    assert not runs()


def test_it_raises_if_every_job_fails():
    for seeds in ("seed=0", "seed=1,2"):
        with pytest.raises(UserError, match="RuntimeError: no factor"):
            uqbench.run(*SMALL, "method.factor=0", seeds, methods=[Sharp])


STATE = """
import os, random, sys
import hydra, numpy as np, torch
from hydra.core.global_hydra import GlobalHydra
from uqbench import run

tiny = 1e-310

def state():
    return (
        tiny * 2, torch.get_num_threads(), torch.get_default_dtype(),
        torch.is_grad_enabled(), list(sys.path), sys.dont_write_bytecode,
        {name: value for name, value in os.environ.items() if "WANDB" in name},
        random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        GlobalHydra.instance().hydra, hydra.version.getbase(),
    )

torch.set_num_threads(2)
torch.set_default_dtype(torch.float64)
torch.set_grad_enabled(False)
hydra.initialize(version_base="1.2")
before = state()
assert before[0] == 2e-310
for threads in (2, 1):
    run("trainer=smoke", "figures=false", f"threads={threads}", "force=true")
    assert state() == before, [a == b for a, b in zip(state(), before)]
    in_threads = torch.full((10**6,), tiny) * 2
    assert in_threads.numpy().all()
"""


def test_no_state_outlives_a_run(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (script := tmp_path / "elsewhere/state.py").write_text(STATE)
    environment = os.environ | {"WANDB_MODE": "offline"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(list(Path("outputs/wandb").glob("offline-run-*"))) == 2


def test_the_public_names_are_listed_typed_and_documented():
    assert dir(uqbench) == uqbench.__all__
    source, reference = inspect.getsource(uqbench), (ROOT / "docs/api.md").read_text()
    for name in uqbench.__all__:
        home = getattr(uqbench, name).__module__
        (line,) = (line for line in source.splitlines() if f"from {home} import" in line)
        assert name in line.replace(",", " ").split()
        assert f"`{name}" in reference
