"""The labelled examples of a run, as points whose distances say how alike they are.

`review` finds copies among them, `pick` keeps away from them, and a flag names the nearest. They
stay in the run's folder, and are never shipped.
"""

import io
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from uqbench.maths.neighbours import squared_distances

LABELLED_FILE = "labelled.npz"
_MAX_FITTING_POINTS = 10_000
_QUERIES_AT_ONCE = 256


@dataclass(frozen=True)
class Space:
    """The space in which points are compared by their Euclidean distance.

    An encoder's features are centred and scaled to length 1, since only their direction has a
    meaning. Other points are just centred.
    """

    centre: np.ndarray  # [D]
    is_embedding: bool

    @classmethod
    def fit(cls, points: np.ndarray, is_embedding: bool) -> "Space":
        sample = points[:: 1 + len(points) // _MAX_FITTING_POINTS]
        return cls(sample.mean(axis=0, dtype=np.float32), is_embedding)

    def place(self, points: np.ndarray) -> np.ndarray:
        """Return the points in this space, as float32."""
        placed = points - self.centre
        if self.is_embedding:
            placed /= np.sqrt(np.vecdot(placed, placed))[:, None].clip(min=1e-12)
        return placed


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The N examples of train, val, cal and test, each once."""

    points: np.ndarray  # [N, D] float16, as `as_points` gives them
    is_embedding: bool  # whether those are a frozen encoder's features
    names: np.ndarray  # [N] file names, row numbers or indices, as the column `input` has them
    labels: np.ndarray  # [N]
    splits: np.ndarray  # [N] the name of each one's split
    ids: np.ndarray  # [N] as in that split's predictions

    @classmethod
    def from_bytes(cls, content: bytes) -> "LabelledRows":
        with np.load(io.BytesIO(content)) as stored:
            arrays = dict(stored)
        return cls(is_embedding=bool(arrays.pop("is_embedding")), **arrays)

    def as_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, **{field.name: getattr(self, field.name) for field in fields(self)})
        return stream.getvalue()

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def space(self) -> Space:
        return Space.fit(self.points, self.is_embedding)

    def nearest_training(self, points: np.ndarray) -> np.ndarray:
        """Return the name of the training example that is nearest to each of these points."""
        rows = np.flatnonzero(self.splits == "train")
        training, queries = self.space.place(self.points[rows]), self.space.place(points)
        nearest = [
            squared_distances(batch, training, np.float32).argmin(axis=1)
            for batch in np.array_split(queries, 1 + len(queries) // _QUERIES_AT_ONCE)
        ]
        return self.names[rows[np.concatenate(nearest)]]
