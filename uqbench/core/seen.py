"""Fingerprints of the rows that a model was fitted to, by which they are recognised later."""

import io
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from uqbench.core.data import Data
from uqbench.core.texts import numbers_of

SEEN_FILE = "seen.npz"
_CLEAR_ERRORS = 4


@dataclass(frozen=True)
class SeenRows:
    fingerprints: np.ndarray  # [distinct rows] uint64
    repeat_rate: float  # the share of fresh rows that equal one of them by chance

    @classmethod
    def of(cls, data: Data) -> "SeenRows":
        """Take the rows that a method can reach. Copies within one group are no chance repeats."""
        train, val = data.seen.values()
        keys = np.append(_fingerprints(train.inputs), _fingerprints(val.inputs))
        distinct, places = np.unique(keys, return_inverse=True)
        groups = np.arange(len(keys))
        if train.groups is not None:
            groups[: len(train)] = -1 - train.groups
        if val.groups is not None:
            groups[len(train) :] = -1 - val.groups
        some_group = np.empty(len(distinct), int)
        some_group[places] = groups
        is_repeated = np.bincount(places, groups != some_group[places]) > 0
        return cls(distinct, float(is_repeated[places].mean()))

    @classmethod
    def from_bytes(cls, content: bytes) -> "SeenRows":
        with np.load(io.BytesIO(content)) as stored:
            return cls(stored["fingerprints"], float(stored["repeat_rate"]))

    def as_bytes(self) -> bytes:
        np.savez(
            stream := io.BytesIO(), fingerprints=self.fingerprints, repeat_rate=self.repeat_rate
        )
        return stream.getvalue()

    def among(self, inputs: np.ndarray) -> np.ndarray:
        """Mark the training rows. None is marked if chance alone would give so many equal rows."""
        is_equal, rate = np.isin(_fingerprints(inputs), self.fingerprints), self.repeat_rate
        variance = rate * (1 - rate) * (1 / len(inputs) + 1 / len(self.fingerprints))
        return is_equal & (is_equal.mean() > rate + _CLEAR_ERRORS * variance**0.5)


def _fingerprints(inputs: np.ndarray) -> np.ndarray:
    """Return 64 bits for each row, which are the same in every process."""
    texts = inputs["text"] if inputs.dtype.names else [""] * len(inputs)
    digests = (
        blake2b(row.tobytes() + text.encode(errors="replace"), digest_size=8).digest()
        for row, text in zip(numbers_of(inputs), texts, strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")
