"""Texts as inputs: one record for each, with any other columns beside it, and their encoders."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet, sheet_of_dicts
from uqbench.runtime.text import decoded


class Embedded(NamedTuple):
    vectors: np.ndarray  # [N, width] float32
    is_cut: np.ndarray  # [N] whether a text was too long to be read whole


def with_texts(texts: np.ndarray | list[str], columns: np.ndarray | None = None) -> np.ndarray:
    columns = np.empty((len(texts), 0)) if columns is None else columns
    records = np.empty(len(texts), [("text", object), ("columns", np.float32, columns.shape[1:])])
    records["text"], records["columns"] = texts, columns
    return records


def with_text_of(layout: Layout, sheet: Sheet, inputs: np.ndarray) -> np.ndarray:
    if layout.text is None:
        return inputs
    return with_texts(Cells(sheet, sheet.find(layout.text, "the model needs"), ()).texts(), inputs)


def sheet_of_lines(file: Path, layout: Layout | None) -> Sheet | None:
    """A .txt file has one text on each line, if the model takes nothing else."""
    if not (layout and layout.wanted == [layout.text] and file.suffix.lower() == ".txt"):
        return None
    with decoded(file, str(file), None, layout.encoding) as lines:
        texts = {row: text for row, line in enumerate(lines, 1) if (text := line.strip())}
    texts = {row: text for row, text in texts.items() if (row, text) != (1, layout.text)}
    sheet = sheet_of_dicts({layout.text: list(texts.values())}, str(file))
    return replace(sheet, rows=np.array(list(texts)))


def beside_columns(vectors: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Embeddings of length 1, at the scale of standardised columns."""
    scaled = vectors * np.float32(math.sqrt(vectors.shape[1]))
    return np.hstack([scaled, records["columns"]], dtype=np.float32)


def about_cut_texts(count: int, among: str) -> str:
    return (
        f"{count:,} of {among} are longer than the encoder takes, so only their beginnings are "
        "read. backbone.max_tokens raises that limit, up to the model's own."
    )


def by_length(
    tokens: Sequence[Any],
    most: int,
    width: int,
    at_once: int,
    encode: Callable[[np.ndarray], np.ndarray],
) -> Embedded:
    """From encodings of at `most` tokens. A batch has texts of one length, so none is padded."""
    lengths, vectors = defaultdict(list), np.zeros((len(tokens), width), np.float32)
    for row, encoding in enumerate(tokens):
        lengths[len(encoding)].append(row)
    lengths.pop(0, None)
    for length, rows in lengths.items():
        for start in range(0, len(rows), size := at_once // length + 1):
            part = rows[start : start + size]
            vectors[part] = encode(np.array([tokens[row].ids for row in part], np.int64))
    return Embedded(vectors, np.array([len(encoding) >= most for encoding in tokens]))


def words_and_pairs(text: str) -> list[str]:
    words = re.findall(r"\w+", text.lower())
    return [*words, *map(" ".join, pairwise(words))]


def parts_of_words(text: str) -> Iterator[str]:
    """They survive typos, and serve languages that put no spaces between words."""
    for word in (f" {each} " for each in text.lower().split()):
        for size in (2, 3, 4):
            yield from (word[start : start + size] for start in range(len(word) - size + 1))


TERMS: dict[str, Callable[[str], Any]] = {"word": words_and_pairs, "char_wb": parts_of_words}


@dataclass(frozen=True)
class TfIdf:
    """Sublinear TF-IDF of each kind of term at length 1, projected on a basis."""

    rows: Mapping[str, Mapping[str, int]]  # by kind and by a term's key, its row of the basis
    weights: np.ndarray  # [terms]
    basis: np.ndarray  # [terms, width]
    key: Callable[[str], str] = str
    accents: Literal["NFC", "NFD"] = "NFC"  # the form that they have in the terms

    def embed(self, texts: Sequence[str]) -> Embedded:
        vectors = np.zeros((len(texts), self.basis.shape[1]), np.float32)
        for text, vector in zip(texts, vectors, strict=True):
            normalised = unicodedata.normalize(self.accents, text)
            for kind, terms_of in TERMS.items():
                counts = Counter(map(self.rows[kind].get, map(self.key, terms_of(normalised))))
                rows = [row for row in counts if row is not None]
                values = (1 + np.log([counts[row] for row in rows])) * self.weights[rows]
                vector += (values / np.linalg.norm(values)).astype(np.float32) @ self.basis[rows]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return Embedded(vectors / np.where(lengths, lengths, 1), np.zeros(len(texts), bool))
