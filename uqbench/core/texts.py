"""Inputs that may hold texts, and the contract of what encodes those.

Inputs with a text are a structured array, with the fields `text` and `columns`. All other inputs
are a plain array of numbers.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from uqbench.runtime.manifest import TransformerSettings
from uqbench.runtime.text_embedding import Embedded, TfIdf

if TYPE_CHECKING:
    import torch


def numeric_part(inputs: np.ndarray) -> np.ndarray:
    """Return the inputs without their texts, if they have any."""
    return inputs["columns"] if inputs.dtype.names else inputs


def row_hashes(inputs: np.ndarray) -> list[int]:
    """Return a hash of each input. Equal inputs have equal hashes, but only within one process."""
    texts = inputs["text"] if inputs.dtype.names else [""] * len(inputs)
    rows = numeric_part(inputs)
    return [hash((text, row.tobytes())) for text, row in zip(texts, rows, strict=True)]


class PortableEncoder(TypedDict, total=False):
    """The parts of a text encoder that `ship` writes: either `terms`, or the other three."""

    terms: TfIdf
    tokeniser: str  # as JSON
    network: "torch.nn.Module"  # from token ids to vectors
    settings: TransformerSettings


class TextEncoder(ABC):
    """A frozen encoder of texts. It is built from plain data and tensors, which a run keeps."""

    width: int  # the length of each vector
    parameters: int  # the number of weights

    @abstractmethod
    def embed(self, texts: list[str], device: "torch.device") -> Embedded:
        """Return the vector of each text, and whether the text was cut short."""

    @abstractmethod
    def portable(self) -> PortableEncoder:
        """Return the parts that a shipped model needs to encode texts without uqbench."""
