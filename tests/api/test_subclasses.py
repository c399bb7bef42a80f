"""A researcher's subclass of a core method, with a stage of its own."""

from dataclasses import dataclass

import numpy as np
import pytest

import uqbench
from tests.support import QUICK, fewer, runs
from uqbench import methods
from uqbench.api.given_classes import method_config

STAGES = {
    "DDU": methods.SpectralStage,
    "GVBLL": methods.GenerativeStage,
    "HetNet": methods.NoisyStage,
    "Laplace": uqbench.Stage,
    "NatPN": methods.Joint,
}


def with_offset_loss(name):
    """Return a subclass whose loss is larger by a constant, so that it trains as its base does."""

    @dataclass(frozen=True, kw_only=True)
    class OffsetStage(STAGES[name]):
        offset: float

        def loss(self, network, batch, progress):
            loss, logits = super().loss(network, batch, progress)
            return loss + self.offset, logits

    @dataclass(frozen=True, kw_only=True)
    class Offset(getattr(methods, name)):
        stage_type = OffsetStage
        offset: float = 100.0

    return Offset


@pytest.mark.parametrize(
    ("name", "backbone"), [*((name, "mlp") for name in STAGES), ("DDU", "identity")]
)
def test_a_subclass_has_its_bases_defaults_and_trains_by_its_own_stage(cli, name, backbone):
    base = f"method={name.lower()}"
    small = "dataset=two_moons", f"backbone={backbone}", "workers=1", *QUICK, *fewer(base)
    uqbench.run(base, *small, methods=[with_offset_loss(name)])
    plain, offset = sorted(runs(), key=lambda run: run.record().method == "offset")
    options = plain.record().options["method"] | {"class": "Offset"}
    assert offset.record().options["method"] == options
    losses = [[epoch["train_loss"] for epoch in run.history()] for run in (offset, plain)]
    assert max(np.subtract(*losses)) == pytest.approx(100, abs=0.01)
    assert offset.record().metrics["nll"] == pytest.approx(plain.record().metrics["nll"], rel=1e-4)


def test_a_subclass_may_set_other_defaults():
    @dataclass(frozen=True, kw_only=True)
    class Cool(methods.HetNet):
        temperature: float = 0.5

    config = method_config(Cool, {})
    assert (config["name"], config["temperature"], config["rank"]) == ("cool", 0.5, "auto")
