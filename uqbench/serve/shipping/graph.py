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

from uqbench.core.texts import TextEncoder
from uqbench.engine.batches import as_tensor
from uqbench.engine.saved_model import SavedModel
from uqbench.engine.text_stem import TextStem
from uqbench.maths.precision import ModuleT
from uqbench.maths.trees import Forest
from uqbench.runtime.columns import salted
from uqbench.runtime.manifest import TfIdfSettings, TransformerSettings
from uqbench.serve.shipping.operators import Portable
from uqbench.serve.shipping.trees import fill_in_forests, mark_forests
from uqbench.system.errors import import_extra

_OPSET, _TRACED_IDS = 18, (3, 23)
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
    model, inputs = _frozen(model), as_tensor(examples).float()
    names = list(model(inputs).arrays())  # which also settles what a predictor works out only once
    for part in (part for part in model.modules() if hasattr(part, "lighten")):
        part.lighten()  # type: ignore[operator]
    _export(file, _Whole(model), inputs, names, mark_forests(model), free_sides=1)


def _frozen(module: ModuleT) -> ModuleT:
    for package in ("onnx", "onnxscript"):
        import_extra(package, "ship")
    encoders = (part.encoder for part in module.modules() if isinstance(part, TextStem))
    return copy.deepcopy(module, {id(each): each for each in encoders}).requires_grad_(False)


@torch.no_grad()
def write_text_encoder(
    folder: Path, encoder: TextEncoder, salt: str
) -> tuple[TfIdfSettings | None, TransformerSettings | None]:
    """Returns its part of the manifest. A user's own words go in only as hashes."""
    parts = encoder.portable()
    if terms := parts.get("terms"):
        np.savez(
            folder / "encoder.npz", weights=terms.weights, basis=terms.basis.astype(np.float16)
        )
        hashed = {
            k: {salted(salt, t): row for t, row in rows.items()} for k, rows in terms.rows.items()
        }
        return {"terms": hashed, "salt": salt, "accents": terms.accents}, None
    (folder / "tokenizer.json").write_text(parts["tokeniser"], encoding="utf-8")
    ids, network = torch.ones(_TRACED_IDS, dtype=torch.long), _frozen(parts["network"]).cpu()
    _export(folder / "encoder.onnx", network, ids, ["vectors"], [], free_sides=2)
    return None, parts["settings"]


def _export(
    file: Path,
    module: nn.Module,
    inputs: Tensor,
    names: list[str],
    forests: list[Forest],
    free_sides: int,
) -> None:
    free = dict.fromkeys(range(free_sides), torch.export.Dim.DYNAMIC)
    with _quietly():
        program: Any = torch.onnx.export(
            torch.export.export(module, (inputs,), dynamic_shapes=(free,), strict=False),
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
