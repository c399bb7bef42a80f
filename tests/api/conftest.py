"""An export takes seconds. These fixtures cut the parts of it that are the same for all methods."""

from functools import cache

import pytest


@pytest.fixture(scope="session")
def shared_onnx_registry():
    """torch builds its table of operators anew for each export, which takes a second."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        shared = staticmethod(cache(ONNXRegistry.from_torchlib))
        patch.setattr(ONNXRegistry, "from_torchlib", shared)
        yield


@pytest.fixture
def simple_unfamiliarity(monkeypatch):
    """The real score is half of a small model's graph. Tests without this fixture export it."""
    monkeypatch.setattr(
        "uqbench.posthoc.unfamiliarity.Unfamiliarity.forward", lambda _, inputs: inputs[:, 0].abs()
    )
