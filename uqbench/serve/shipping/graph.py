"""Exporting a model, and any encoder of text, as ONNX graphs with a free batch size."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.texts import TextEncoder
from uqbench.engine.batches import as_tensor
from uqbench.engine.inference import InferenceModule
from uqbench.engine.text_stem import TextStem
from uqbench.maths.gaussians import ClassGaussians
from uqbench.maths.precision import ModuleT
from uqbench.maths.trees import Forest
from uqbench.runtime.columns import salted_hash
from uqbench.runtime.manifest import TfIdfSettings, TransformerSettings
from uqbench.runtime.text_embedding import TfIdf
from uqbench.serve.shipping.onnx_forests import fill_in_forests, use_placeholders_for_forests
from uqbench.serve.shipping.onnx_operators import PortableOperators
from uqbench.system.errors import import_extra

_OPSET = 18
_TRACED_TOKENS = (3, 23)  # the shape of the token ids that an encoder of text is traced on
_MAX_INLINE_BYTES = 2**30  # of weights; a file of ONNX holds under 2 GiB


class _EndToEnd(nn.Module):
    """A model from inputs as a split holds them, in float32, to the arrays that a run stores."""

    def __init__(self, model: InferenceModule) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        with PortableOperators():
            return tuple(self.model(inputs).arrays().values())


@torch.no_grad()
def write_graph(file: Path, model: InferenceModule, examples: np.ndarray) -> None:
    """Trace a copy of the model on `examples`, and write its graph."""
    model = _frozen_copy(model)
    inputs = as_tensor(examples).float()
    outputs = list(model(inputs).arrays())  # this also fills whatever a predictor computes lazily
    for module in model.modules():
        if isinstance(module, ClassGaussians):
            module.lighten()
    forests = use_placeholders_for_forests(model)
    _export(file, _EndToEnd(model), inputs, outputs, n_free_axes=1, forests=forests)


@torch.no_grad()
def write_text_encoder(
    folder: Path, encoder: TextEncoder, salt: str
) -> tuple[TfIdfSettings | None, TransformerSettings | None]:
    """Write an encoder's files, and return the manifest's settings for its kind of encoder."""
    parts = encoder.portable()
    if "terms" in parts:
        return _write_tfidf(folder, parts["terms"], salt), None
    (folder / "tokenizer.json").write_text(parts["tokeniser"], encoding="utf-8")
    network = _frozen_copy(parts["network"]).cpu()
    ids = torch.ones(_TRACED_TOKENS, dtype=torch.long)
    _export(folder / "encoder.onnx", network, ids, ["vectors"], n_free_axes=2)
    return None, parts["settings"]


def _write_tfidf(folder: Path, tfidf: TfIdf, salt: str) -> TfIdfSettings:
    """Write the weights, and return the terms as hashes, since they are the user's own words."""
    np.savez(folder / "encoder.npz", weights=tfidf.weights, basis=tfidf.basis.astype(np.float16))
    terms = {
        analyzer: {salted_hash(salt, term): row for term, row in rows.items()}
        for analyzer, rows in tfidf.rows.items()
    }
    return TfIdfSettings(terms=terms, salt=salt, accents=tfidf.accents)


def _frozen_copy(module: ModuleT) -> ModuleT:
    """Return a copy that needs no gradients. It shares any encoder of text, which is large."""
    encoders = [part.encoder for part in module.modules() if isinstance(part, TextStem)]
    shared = {id(encoder): encoder for encoder in encoders}
    return copy.deepcopy(module, memo=shared).requires_grad_(False)


def _export(
    file: Path,
    module: nn.Module,
    inputs: Tensor,
    outputs: list[str],
    n_free_axes: int,
    forests: Sequence[Forest] = (),
) -> None:
    """Write a module's graph, in which the input's first `n_free_axes` may have any size."""
    for package in ("onnx", "onnxscript"):
        import_extra(package, "ship")
    free_axes = dict.fromkeys(range(n_free_axes), torch.export.Dim.DYNAMIC)
    with _quietly():
        program = torch.onnx.export(
            torch.export.export(module, (inputs,), dynamic_shapes=(free_axes,), strict=False),
            input_names=["inputs"],
            output_names=[f"output_{name}" for name in outputs],  # a node may be called mean too
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
        assert program
        graph = program.model.graph
        fill_in_forests(graph, forests)
        values = [value for node in graph for value in node.outputs]
        graph.metadata_props.clear()  # they hold tracebacks, with this machine's paths
        for part in (*graph, *graph.inputs, *values):
            part.metadata_props.clear()
        weights = [value.const_value for value in graph.initializers.values()]
        n_bytes = sum(tensor.nbytes for tensor in weights if tensor is not None)
        program.save(file, external_data=n_bytes > _MAX_INLINE_BYTES)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which logs, warns and prints its progress."""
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
