"""The example in docs/extending.md, as it is printed there."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import uqbench
from tests.support import QUICK, ROOT, only_run, runs

PAGE = (ROOT / "docs/extending.md").read_text()
PLUGIN = ("--config-dir", "mine", "method=smoothed", *QUICK)


@pytest.fixture
def edit(cli):
    """Writes the example's files, and gives a function that changes the Python one."""
    for name, text in re.findall(r"`(mine/\S+)`\n\n```\w+\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    def change(old, new):
        source = Path("mine/smoothed.py")
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))

    return change


def test_the_example_joins_a_sweep_and_a_report_and_conforms(cli, edit):
    cli("--config-dir", "mine", "-m", "method=softmax,smoothed", "seed=0,1", *QUICK)
    assert [run.record().ood_score for run in runs()] == ["distance"] * 2 + ["entropy"] * 2
    assert "smoothed" in cli("report").out
    (check,) = re.findall(r"`(uqbench.check_method.*?)`", PAGE)
    exec(check)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("distance=distance", "distance=distance - distance.mean()", "depends on the batch"),
        ("torch.nn.Buffer(means)", "means if len(means) else torch.zeros(8, 256)", "after saving"),
        (
            "        distance =",
            "        self.means += 1e-7\n        distance =",
            "changes its state",
        ),
        (
            "Prediction.from_logits(self.network.head(features))",
            "Prediction(z := self.network.head(features), Prediction.from_logits(z).scores)",
            "sum to 1",
        ),
    ],
)
def test_the_check_catches_a_broken_method(edit, old, new, words):
    edit(old, new)
    with pytest.raises(AssertionError, match=words):
        uqbench.check_method("smoothed", config_dir="mine")


def test_changing_code_that_the_method_imports_retrains(cli, edit):
    edit("import torch\n", "import torch\nfrom strength import FACTOR\n")
    edit("label_smoothing=self", "label_smoothing=FACTOR * self")
    losses = []
    for factor in ("1", "2"):
        Path("mine/strength.py").write_text(f"FACTOR = {factor}")
        cli(*PLUGIN)
        assert only_run().record().networks_trained == 1
        losses.append(only_run().history()[-1]["train_loss"])
    assert losses[0] < losses[1]


def test_a_file_that_a_built_in_shadows_gets_a_warning(cli, edit):
    Path("mine/method/smoothed.yaml").rename("mine/method/ddu.yaml")
    assert "mine/method/ddu.yaml is ignored" in cli("--config-dir", "mine", *QUICK).err


def test_predict_finds_the_code_in_the_config_dir(cli, edit, process):
    cli(*PLUGIN)
    np.savez("x.npz", x=np.zeros((3, 8, 8)))
    trust = ("--trust-code", "--config-dir", "mine")
    assert (
        "3 predictions" in process("predict", only_run().path, "x.npz", "--out=p.csv", *trust).out
    )


def test_the_subclass_of_a_core_method_joins_a_sweep_and_conforms(cli, edit):
    (command,) = re.findall(r"`uqbench ([^`]*shaken[^`]*)`", PAGE)
    cli(*shlex.split(command.replace("seed=0,1", "workers=1")), *QUICK)
    plain, shaken = (run.record() for run in runs())
    assert shaken.options["method"] == plain.options["method"] | {"class": "Shaken"}
    assert shaken.metrics["nll"] != plain.metrics["nll"]
    uqbench.check_method("shaken", config_dir="mine")
