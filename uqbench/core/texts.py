"""Texts as a split holds them: one record per example, with any other columns beside it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np


def with_texts(texts: np.ndarray | list[str], columns: np.ndarray | None = None) -> np.ndarray:
    columns = np.empty((len(texts), 0)) if columns is None else columns
    records = np.empty(len(texts), [("text", object), ("columns", np.float32, columns.shape[1:])])
    records["text"], records["columns"] = texts, columns
    return records


def numbers_of(inputs: np.ndarray) -> np.ndarray:
    """All of any inputs that is no text."""
    return inputs["columns"] if inputs.dtype.names else inputs


def row_keys(inputs: np.ndarray) -> list[int]:
    """Equal for equal inputs, within this process."""
    texts = inputs["text"] if inputs.dtype.names else [""] * len(inputs)
    rows = np.asarray(numbers_of(inputs))
    return [hash((text, row.tobytes())) for text, row in zip(texts, rows, strict=True)]


class Embedded(NamedTuple):
    vectors: np.ndarray  # [N, width] float32
    is_cut: np.ndarray  # [N] whether a text was too long to be read whole


class TextEncoder(ABC):
    """Frozen. It is built from a state of plain data and tensors, which a run keeps."""

    width: int
    parameters: int

    @abstractmethod
    def embed(self, texts: list[str], device: Any) -> Embedded: ...
