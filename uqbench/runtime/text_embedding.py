"""Free text as a model's input, and the parts of its encoders that need only NumPy.

Inputs with a text are a structured array, with the fields `text` and, for any others, `columns`.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.decoding import open_text
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet, sheet_from_dicts
from uqbench.system.notice import Notice


class Embedded(NamedTuple):
    """What an encoder makes of N texts."""

    vectors: np.ndarray  # [N, width] float32, of length 1
    is_cut: np.ndarray  # [N] whether a text was too long to be read whole


class Tokens(Protocol):
    """One tokenised text, as the library `tokenizers` gives it."""

    @property
    def ids(self) -> list[int]: ...

    def __len__(self) -> int: ...


def text_records(texts: np.ndarray | list[str], columns: np.ndarray | None = None) -> np.ndarray:
    """Return the structured array of N texts and, if there are any, their encoded `columns`."""
    if columns is None:
        columns = np.empty((len(texts), 0))
    records = np.empty(len(texts), [("text", object), ("columns", np.float32, columns.shape[1:])])
    records["text"] = texts
    records["columns"] = columns
    return records


def attach_text_column(layout: Layout, sheet: Sheet, inputs: np.ndarray) -> np.ndarray:
    """Join a sheet's encoded columns with its column of text, if the layout has one."""
    if layout.text is None:
        return inputs
    cells = Cells(sheet, sheet.find(layout.text, "the model needs"), missing=())
    return text_records(cells.texts(), inputs)


def sheet_from_lines(file: Path, layout: Layout | None) -> Sheet | None:
    """Read a .txt file as one text on each line, if the model takes nothing else."""
    if layout is None or layout.expected_header != [layout.text] or file.suffix.lower() != ".txt":
        return None
    (name,) = layout.expected_header
    with open_text(file, str(file), training_encoding=layout.encoding) as lines:
        texts = {row: line.strip() for row, line in enumerate(lines, 1) if line.strip()}
    if texts.get(1) == name:  # a header
        del texts[1]
    sheet = sheet_from_dicts({name: list(texts.values())}, str(file))
    return replace(sheet, rows=np.array(list(texts)))


def join_with_columns(vectors: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Join embeddings of length 1 with the records' other columns, at the scale of those."""
    scaled = vectors * np.float32(math.sqrt(vectors.shape[1]))
    return np.hstack([scaled, records["columns"]], dtype=np.float32)


def truncation_notice(count: int, among: str) -> Notice:
    """Return the warning that `count` texts were truncated.

    `among` is a phrase for all the texts, such as "the 90 texts".
    """
    template = (
        "{count:,} of {among} are longer than the encoder takes, so only their beginnings are "
        "read. backbone.max_tokens raises that limit, up to the model's own."
    )
    return Notice("truncated_texts", template, count=count, among=among)


def embed_by_length(
    tokens: Sequence[Tokens],
    max_tokens: int,
    width: int,
    tokens_per_batch: int,
    encode: Callable[[np.ndarray], np.ndarray],
) -> Embedded:
    """Embed tokenised texts in batches of one length each, so that none needs padding.

    `encode` maps ids [batch, length] to vectors [batch, width]. An empty text gets zeros.
    """
    rows_by_length = defaultdict(list)
    for row, text in enumerate(tokens):
        rows_by_length[len(text)].append(row)
    rows_by_length.pop(0, None)
    vectors = np.zeros((len(tokens), width), np.float32)
    for length, rows in rows_by_length.items():
        batch_size = tokens_per_batch // length + 1
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            vectors[batch] = encode(np.array([tokens[row].ids for row in batch], np.int64))
    return Embedded(vectors, np.array([len(text) >= max_tokens for text in tokens]))


def _word_ngrams(text: str) -> list[str]:
    """Return a text's words and its pairs of adjacent words."""
    words = re.findall(r"\w+", text.lower())
    return [*words, *map(" ".join, pairwise(words))]


def _character_ngrams(text: str) -> Iterator[str]:
    """Yield runs of 2 to 4 letters, which survive typos and serve languages without spaces."""
    for word in text.lower().split():
        padded = f" {word} "
        for size in (2, 3, 4):
            for start in range(len(padded) - size + 1):
                yield padded[start : start + size]


# The ways to cut a text into terms, by the names of scikit-learn's analyzers.
ANALYZERS: dict[str, Callable[[str], Iterable[str]]] = {
    "word": _word_ngrams,
    "char_wb": _character_ngrams,
}


@dataclass(frozen=True)
class TfIdf:
    """Latent semantic analysis (Deerwester et al., 1990) of words and of character n-grams.

    A term that occurs n times gets (1 + log n) times its inverse document frequency. Each
    analyzer's vector is scaled to length 1, and both are projected on a basis from a truncated SVD.
    """

    rows: Mapping[str, Mapping[str, int]]  # by analyzer and by a term's key, its row of the basis
    weights: np.ndarray  # [terms] the inverse document frequencies
    basis: np.ndarray  # [terms, width]
    key: Callable[[str], str] = str  # from a term to its key, which in a shipped model is a hash
    accents: Literal["NFC", "NFD"] = "NFC"  # the form that they have in the terms

    def embed(self, texts: Sequence[str]) -> Embedded:
        vectors = np.zeros((len(texts), self.basis.shape[1]), np.float32)
        for text, vector in zip(texts, vectors, strict=True):
            normalised = unicodedata.normalize(self.accents, text)
            for name, analyzer in ANALYZERS.items():
                keys = map(self.key, analyzer(normalised))
                counts = Counter(map(self.rows[name].get, keys))  # None counts the unknown terms
                rows = [row for row in counts if row is not None]
                values = (1 + np.log([counts[row] for row in rows])) * self.weights[rows]
                vector += (values / np.linalg.norm(values)).astype(np.float32) @ self.basis[rows]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return Embedded(vectors / np.where(lengths, lengths, 1), np.zeros(len(texts), bool))
