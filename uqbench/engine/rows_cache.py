"""A frozen encoder's outputs, cached by example so that folds and trials share them too."""

import hashlib
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from uqbench.engine.cache import Cache, Entry


def by_example(
    cache: Cache,
    key: str,
    contents: Iterable[bytes],
    compute: Callable[[np.ndarray], Mapping[str, object]],
) -> Entry:
    """Return the outputs for all examples, and compute only those that the cache lacks.

    `contents` has the bytes of each example. `compute` takes the indices of the new ones, and
    returns tensors with a row for each, and the `seconds` that they took.
    """
    hashes = [_hash(content) for content in contents]
    with cache.lock("stems", key):
        entry = cache.read("stems", key)
        cached: dict[str, Tensor] = entry["rows"] if entry else {}
        cached_hashes = cached["marks"].tolist() if cached else []  # "marks" is the stored key
        row_by_hash = {value: row for row, value in enumerate(cached_hashes)}
        new: dict[int, int] = {}  # the first example with each new hash
        for index, value in enumerate(hashes):
            if value not in row_by_hash:
                new.setdefault(value, index)
        if new:
            added: Entry = dict(compute(np.array(list(new.values()))))
            added["seconds"] = torch.full((len(new),), added["seconds"] / len(new))
            added["marks"] = torch.tensor(list(new))
            if cached:
                added = {name: torch.cat([cached[name], rows]) for name, rows in added.items()}
            cached = added
            row_by_hash |= {value: row for row, value in enumerate(new, len(row_by_hash))}
            cache.write("stems", key, {"rows": cached})
    rows = [row_by_hash[value] for value in hashes]
    outputs = {name: values[rows] for name, values in cached.items()}
    return outputs | {"seconds": outputs["seconds"].sum().item()}


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
