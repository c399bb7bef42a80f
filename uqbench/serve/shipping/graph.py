"""A saved model as an ONNX graph with a free batch size."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.engine.batches import as_tensor
from uqbench.engine.saved_model import SavedModel
from uqbench.serve.shipping.operators import Portable
from uqbench.serve.shipping.trees import fill_in_forests, mark_forests
from uqbench.system.errors import import_extra

_OPSET = 18
_MOST_INLINE_BYTES = 2**30  # of weights; a file of ONNX holds under 2 GiB


class _Whole(nn.Module):
    """From inputs as a split holds them, in float32, to the arrays that a run stores."""

    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        with Portable():
            return tuple(self.model(inputs).arrays().values())


@torch.no_grad()
def write_graph(file: Path, model: SavedModel, examples: np.ndarray) -> None:
    for package in ("onnx", "onnxscript"):
        import_extra(package, "ship")
    model, inputs = copy.deepcopy(model).requires_grad_(False), as_tensor(examples).float()
    names = list(model(inputs).arrays())  # which also settles what a predictor works out only once
    forests = mark_forests(model)
    with _quietly():
        program: Any = torch.onnx.export(
            torch.export.export(
                _Whole(model),
                (inputs,),
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                strict=False,
            ),
            input_names=["inputs"],
            output_names=[f"output_{name}" for name in names],  # an inner value may be called mean
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
        graph = program.model.graph
        fill_in_forests(graph, forests)
        for part in (graph, *graph, *graph.inputs, *(v for node in graph for v in node.outputs)):
            part.metadata_props.clear()  # they hold tracebacks, with this machine's paths
        size = sum(weights.const_value.nbytes for weights in graph.initializers.values())
        program.save(file, external_data=size > _MOST_INLINE_BYTES)


@contextmanager
def _quietly() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)
