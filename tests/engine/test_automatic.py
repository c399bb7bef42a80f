"""What a run settles by itself for speed: the precision, and reading its data once."""

import pytest
import torch

from tests.data.samples import loans, saved
from tests.support import experiment
from uqbench.core.stage import Stage
from uqbench.data.readers.tabular.table_files import TableFileReader
from uqbench.engine.context import FitLog, RunContext
from uqbench.pipeline.evaluate import prepare

WIDE = ("backbone.width=400", "trainer=smoke", "trainer.max_steps=1", "evaluate=val")


@pytest.mark.parametrize(
    ("has_bfloat16", "overrides", "used"),
    [
        (True, ["method=softmax"], "bf16"),
        (False, ["method=softmax"], "float32"),
        (True, ["method=softmax", "backbone.width=96"], "float32"),
        (True, ["method=gaussian", "dataset=sine"], "float32"),
        (True, ["method=softmax", "trainer.precision=float32"], "float32"),
    ],
)
def test_auto_takes_bfloat16_where_it_gains_and_shares_that_networks_cache(
    evaluated, monkeypatch, has_bfloat16, overrides, used
):
    monkeypatch.setattr("uqbench.engine.autocast.has_bfloat16", lambda _: has_bfloat16)
    (stage,) = evaluated(*WIDE, *overrides).record.stages
    assert stage.precision == used
    for precision in ("float32", "bf16"):
        (named,) = evaluated(*WIDE, *overrides, f"trainer.precision={precision}").record.stages
        assert (named.key == stage.key) == (precision == used)


@pytest.mark.parametrize(("widths", "is_wide"), [("[32,128]", True), ("[16,16]", False)])
def test_wide_convolutions_train_and_encode_the_training_set_in_bfloat16(
    monkeypatch, widths, is_wide
):
    monkeypatch.setattr("uqbench.engine.autocast.has_bfloat16", lambda _: True)
    asked = experiment("backbone=fast_cnn", f"backbone.widths={widths}", "trainer.max_steps=1")
    with prepare(asked) as prepared, torch.no_grad():
        with torch.enable_grad():
            trained = RunContext(prepared, asked.trainer, 0, FitLog()).train(Stage())
        assert trained.entry["precision"] == ("bf16" if is_wide else "float32")
        for split, is_rounded in (("train", is_wide), ("val", False)):
            ((inputs, _),) = prepared.seen[split].ordered()
            exact, features = trained.network().encoder(inputs), trained.features(split).inputs
            assert features.equal(exact) != is_rounded
            assert (features - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("command", ["choose method=logistic,gp", "-m method=gp dataset.folds=3"])
def test_a_command_opens_its_table_once(cli, tmp_path, monkeypatch, command):
    opened = []
    open_file = TableFileReader.open

    def counting(*arguments):
        opened.append(arguments)
        return open_file(*arguments)

    monkeypatch.setattr(TableFileReader, "open", counting)
    saved(tmp_path / "t.csv", loans(150))
    table = ("dataset=table", "dataset.path=t.csv", "dataset.label=lost", "figures=false")
    cli(*command.split(), *table, "method.steps=2", "hydra/launcher=basic")
    assert len(opened) == 1
