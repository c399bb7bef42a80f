"""The record in a shipped model's manifest.json: all that it needs beside its weights."""

import hashlib
import json
import math
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self, TypedDict

from uqbench.runtime.input_reader import Reading
from uqbench.system.errors import UserError

MANIFEST_FILE = "manifest.json"
FORMAT = 3
_INFINITY = sys.float_info.max  # JSON has no infinity, so the largest float stands for it


class TfIdfSettings(TypedDict):
    """What a TF-IDF encoder needs beside encoder.npz. Its terms are salted hashes."""

    terms: dict[str, dict[str, int]]  # by kind of term and by hash, the row of the basis
    salt: str
    accents: Literal["NFC", "NFD"]


class TransformerSettings(TypedDict):
    """What a pretrained encoder of text needs beside encoder.onnx and tokenizer.json."""

    prompt: str
    max_tokens: int
    width: int


class StoredColumnStatistics(TypedDict):
    """What a table's columns were like in training, from which the reason for a flag is worded."""

    ranges: list[list[float] | None]
    shares: list[list[float]]
    centre: list[float] | None
    residuals: list[list[float]] | None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """How a shipped model reads its inputs, and how it turns its graph's outputs into answers.

    Of a shipped folder's files, only this one holds the user's column and class names.
    """

    format: int = FORMAT
    uqbench: str  # the version that shipped it
    run: dict[str, object]  # the method, data set and metrics, for people to read
    checksums: dict[str, str]  # by name, of the files of weights that it was made for

    modality: str
    input_shape: list[int]
    reading: Reading  # with a table's categories hashed
    tfidf: TfIdfSettings | None
    transformer: TransformerSettings | None

    batch_size: int
    outputs: list[str]  # the graph's, in their order
    levels: list[float] | None  # of the output `quantiles`

    columns: list[str]  # of the file of predictions
    class_names: list[str]
    usual: StoredColumnStatistics | None
    thresholds: dict[str, object]  # as `Thresholds.to_dict` gives them
    ood_score: str
    error_score: str

    def save(self, folder: Path) -> None:
        """Write the manifest as strict JSON, which other languages can parse too."""
        strict = {"Infinity": _INFINITY, "-Infinity": -_INFINITY, "NaN": None}
        content = json.loads(json.dumps(asdict(self)), parse_constant=strict.get)
        (folder / MANIFEST_FILE).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a folder's manifest, and refuse weights that it was not made for."""
        file = folder / MANIFEST_FILE
        content = json.loads(file.read_text(encoding="utf-8"), parse_float=_parse_float)
        try:
            manifest = cls(**content)
        except TypeError as error:
            raise UserError(
                f"{file} is from another shipment than predict.py. Copy the whole folder, or ship "
                "the model again."
            ) from error
        for name, expected in manifest.checksums.items():
            weights = folder / name
            if not weights.is_file() or checksum(weights) != expected:
                raise UserError(
                    f"{weights} is missing, damaged, or from another shipment than manifest.json. "
                    "Copy the whole folder, or ship the model again."
                )
        return manifest


def checksum(file: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _parse_float(text: str) -> float:
    value = float(text)
    return math.copysign(math.inf, value) if abs(value) == _INFINITY else value
