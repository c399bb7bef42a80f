"""Inputs that may hold texts, and what encodes those."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from uqbench.runtime.texts import Embedded


def numbers_of(inputs: np.ndarray) -> np.ndarray:
    """All of any inputs that is no text."""
    return inputs["columns"] if inputs.dtype.names else inputs


def row_keys(inputs: np.ndarray) -> list[int]:
    """Equal for equal inputs, within this process."""
    texts = inputs["text"] if inputs.dtype.names else [""] * len(inputs)
    rows = np.asarray(numbers_of(inputs))
    return [hash((text, row.tobytes())) for text, row in zip(texts, rows, strict=True)]


class TextEncoder(ABC):
    """Frozen. It is built from a state of plain data and tensors, which a run keeps."""

    width: int
    parameters: int

    @abstractmethod
    def embed(self, texts: list[str], device: Any) -> Embedded: ...

    @abstractmethod
    def portable(self) -> dict[str, Any]:
        """A `TfIdf` as `terms`, or a `tokeniser`, a `network` of token ids and `settings`."""
