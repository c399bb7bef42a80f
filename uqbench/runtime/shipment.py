"""The checksums by which a shipped model's files are known to belong together."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqbench.system.errors import UserError

_BYTES_AT_ONCE = 2**20


def checksum_of(file: Path) -> str:
    checksum = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(_BYTES_AT_ONCE):
            checksum.update(block)
    return checksum.hexdigest()


def require_matching_files(folder: Path, manifest: Mapping[str, Any]) -> None:
    """Refuse weights that the manifest's scaling and thresholds were not made for."""
    # A manifest without checksums is of an earlier shipment than this script.
    for name, checksum in manifest.get("checksums", {"model.onnx": None}).items():
        file = folder / name
        if not file.is_file() or checksum_of(file) != checksum:
            raise UserError(
                f"{file} is missing, damaged, or from another shipment than manifest.json. Copy "
                "the whole folder, or ship the model again."
            )
