from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbench.core.roles import Role


@dataclass(frozen=True, eq=False)
class SplitOutputs:
    """A model's outputs on one split, as they are stored and scored."""

    role: Role
    log_probs: np.ndarray  # [N, C]
    labels: np.ndarray  # [N], -1 for OOD
    ids: np.ndarray  # [N]
    scores: dict[str, np.ndarray]  # each [N]; larger is more uncertain
    soft_labels: np.ndarray | None = None  # [N, C]
    groups: np.ndarray | None = None  # [N]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probs.max(axis=1)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.log_probs.argmax(axis=1) == self.labels
