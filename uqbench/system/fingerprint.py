"""Content hashes of values, arrays and files."""

import hashlib
import json
from pathlib import Path

import numpy as np


def digest(*values: object) -> str:
    """Return a hash of plain data that is the same in every process. Other values count by repr."""
    text = json.dumps(values, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def derive_seed(*values: object) -> int:
    """Return a seed by hashing. With `seed + i`, neighbouring seeds would share their streams."""
    return int(digest(*values)[:15], 16)


def digest_array(array: np.ndarray) -> str:
    """Return a hash of an array's type, shape and values, whatever its layout in memory."""
    if array.dtype.names:
        return digest([digest_array(array[name]) for name in array.dtype.names])
    if array.dtype == object:
        return digest(array.tolist())
    content = hashlib.sha256()
    for part in array if array.ndim == 4 else [array]:  # images need not be in memory all at once
        content.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    return digest(array.dtype.str, array.shape, content.hexdigest())


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
