"""Fingerprints of the rows that a model was fitted to, by which they are recognised later."""

import io
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from uqbench.core.data import Data
from uqbench.core.texts import numeric_part

SEEN_FILE = "seen.npz"
_MIN_Z_SCORE = 4  # by which the share of matching rows must exceed what chance gives


@dataclass(frozen=True)
class SeenRows:
    """A hash of each distinct training row, and how often rows are equal by chance."""

    fingerprints: np.ndarray  # [distinct rows] uint64
    repeat_rate: float  # the share of fresh rows that equal one of them by chance

    @classmethod
    def from_data(cls, data: Data) -> "SeenRows":
        """Hash the rows that a method can reach. Copies within one group are no chance repeats."""
        train, val = data.seen["train"], data.seen["val"]
        hashes = np.append(_hash_rows(train.inputs), _hash_rows(val.inputs))
        distinct, inverse = np.unique(hashes, return_inverse=True)

        # A row without a group is a group of its own. Real groups get negative numbers.
        groups = np.arange(len(hashes))
        if train.groups is not None:
            groups[: len(train)] = -1 - train.groups
        if val.groups is not None:
            groups[len(train) :] = -1 - val.groups
        # A hash is in several groups if some row with it is outside any one of its groups.
        one_group = np.empty(len(distinct), int)
        one_group[inverse] = groups
        is_in_several_groups = np.bincount(inverse, groups != one_group[inverse]) > 0
        return cls(distinct, float(is_in_several_groups[inverse].mean()))

    @classmethod
    def from_bytes(cls, content: bytes) -> "SeenRows":
        with np.load(io.BytesIO(content)) as stored:
            return cls(stored["fingerprints"], float(stored["repeat_rate"]))

    def as_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, fingerprints=self.fingerprints, repeat_rate=self.repeat_rate)
        return stream.getvalue()

    def contains(self, inputs: np.ndarray) -> np.ndarray:
        """Return which inputs are training rows: none, if chance alone explains so many matches."""
        is_match = np.isin(_hash_rows(inputs), self.fingerprints)
        rate = self.repeat_rate
        variance = rate * (1 - rate) * (1 / len(inputs) + 1 / len(self.fingerprints))
        if is_match.mean() > rate + _MIN_Z_SCORE * variance**0.5:
            return is_match
        return np.zeros(len(inputs), bool)


def _hash_rows(inputs: np.ndarray) -> np.ndarray:
    """Return 64 bits for each row, which are the same in every process."""
    texts = inputs["text"] if inputs.dtype.names else [""] * len(inputs)
    digests = (
        blake2b(row.tobytes() + text.encode(errors="replace"), digest_size=8).digest()
        for row, text in zip(numeric_part(inputs), texts, strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")
