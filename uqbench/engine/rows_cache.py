"""A frozen encoder's outputs by example, so that folds and trials share them too."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np
import torch
from filelock import FileLock

from uqbench.engine.cache import Cache, Entry, read_entry, write_entry


def by_example(
    cache: Cache, key: str, contents: Iterable[bytes], compute: Callable[[np.ndarray], Entry]
) -> Entry:
    """`compute` gives tensors with a row for each place that it gets, and their `seconds`."""
    marks = [int.from_bytes(hashlib.sha256(own).digest()[:8], signed=True) for own in contents]
    file = cache.file("stems", key)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        entry = read_entry(file)
        known = entry["rows"] if entry and cache.refresh in (None, entry["refresh"]) else {}
        place_of = {
            mark: place for place, mark in enumerate(known["marks"].tolist() if known else ())
        }
        new: dict[int, int] = {}
        for row, mark in enumerate(marks):
            if mark not in place_of:
                new.setdefault(mark, row)
        if new:
            added = compute(np.array(list(new.values())))
            added["seconds"] = torch.full((len(new),), added["seconds"] / len(new))
            added["marks"] = torch.tensor(list(new))
            known = {
                name: torch.cat([known.get(name, own[:0]), own]) for name, own in added.items()
            }
            place_of |= {mark: place for place, mark in enumerate(new, len(place_of))}
            write_entry(file, {"rows": known, "refresh": cache.refresh})
    found = {name: own[[place_of[mark] for mark in marks]] for name, own in known.items()}
    return found | {"seconds": found["seconds"].sum().item()}
