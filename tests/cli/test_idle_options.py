"""An option that has no effect is refused, and the ones that have one are not."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.report.simulated import store_runs
from tests.support import only_run, runs

MOONS = "dataset=two_moons"
SCORE = f"score theirs --name mine {MOONS}"


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (SCORE, "method=temperature"),
        (SCORE, "trainer.epochs=3"),
        (SCORE, "backbone.width=8"),
        (SCORE, "report=true"),
        (f"{SCORE} --seed 1", "seed=2"),
        ("export splits", "seed=1"),
        ("export splits", "metrics.alpha=0.2"),
        ("export splits", "output_dir=elsewhere"),
        ("export splits", "+typo=1"),
        ("choose", "report=false"),
        ("choose tune.trials=0", "tune.metric=brier"),
        ("trainer=smoke", "hydra.run.dir=elsewhere"),
        ("trainer=smoke", "hydra/launcher=joblib"),
        ("trainer=smoke", "--resolve"),
        ("trainer=smoke", "--trust-code"),
    ],
)
def test_it_is_refused_before_anything_is_written(cli, command, option):
    message = cli(*command.split(), option, status=1).message
    assert option.partition("=")[0] in message
    assert "has no effect" in message
    assert not list(Path().iterdir())


def test_a_margin_or_tolerance_needs_its_column(cli):
    store_runs(Path("outputs"), "softmax", [0])
    assert "has no effect" in cli("report", "--margin", "relative=0.1", status=1).message
    assert not Path("outputs/report").exists()
    cli("report", "--margin", "auroc=0.1", "--margin", "nll=0.1")
    table = Path("outputs/results.csv").read_text()
    Path("plain.csv").write_text(table.replace("auroc_far", "unknown"))
    compare = ("compare", "--tolerance", "auroc=0.1")
    assert "cannot check auroc" in cli(*compare, "plain.csv", "plain.csv", status=1).message
    cli(*compare, "outputs", "outputs")


def test_the_command_that_export_prints_works_with_the_options_of_a_score(cli):
    data = (MOONS, "dataset.split_seed=${seed}", "seed=3", "data_dir=data", "experiment=quickstart")
    printed = shlex.split(cli("export", "splits", *data).out.partition("then run: uqbench")[2])
    ids = np.load("splits/test.npz")["ids"]
    Path("FOLDER").mkdir()
    np.savez("FOLDER/test.npz", ids=ids, probs=np.full((len(ids), 2), 0.5))
    cli(*printed)
    assert only_run().record().seed == 3
    own = ("backbone=cnn", "metrics.bins=5", "method.error_score=entropy", "examples=true")
    cli(*printed, "--seed", "1", *own, "output_dir=other")
    (run,) = runs("other")
    assert (run.record().backbone, run.record().seed, run.settings().bins) == ("cnn", 1, 5)
    assert (run.record().error_score, run.config()["examples"]) == ("entropy", True)
