"""Sums of decision trees as tensors, so that they are saved and run like any network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_PAIRS_AT_ONCE = 2**18  # of an input and a tree
_STEPS_AT_ONCE = 3


class Tree(NamedTuple):
    """Its nodes, from the root on. Each comes before its children."""

    columns: np.ndarray
    thresholds: np.ndarray
    branches: np.ndarray  # [nodes, 2], negative at a leaf
    values: np.ndarray  # [nodes] or [nodes, outputs]


def state_of(trees: Sequence[Tree], offsets: np.ndarray, per_round: int = 1) -> dict[str, Tensor]:
    """For a `Forest`. A round has a tree for each output, or one with values for all."""
    sizes = [len(tree.columns) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    columns, exact, branches, values = map(np.concatenate, zip(*trees, strict=True))
    is_leaf = branches[:, 0] < 0
    branches = branches + roots.repeat(sizes)[:, None]
    branches[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    # Rounded down, a threshold sends each float32 input the way that its float64 one would.
    thresholds = exact.astype(np.float32)
    thresholds = np.where(thresholds > exact, np.nextafter(thresholds, -np.inf), thresholds)
    arrays = {
        "roots": roots.reshape(-1, per_round),
        "columns": np.where(is_leaf, 0, columns).astype(np.int64),
        "thresholds": thresholds,
        "branches": branches.astype(np.int64),
        "values": values.astype(np.float32),
        "offsets": offsets.astype(np.float32),
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Forest(nn.Module):
    """All nodes of all trees in one list. A leaf is its own child on both sides."""

    def __init__(self, state: dict[str, Tensor] | None = None) -> None:
        """Without a state, its empty tensors wait for a saved one."""
        super().__init__()

        def given(name: str) -> Tensor:
            return torch.empty(0) if state is None else state[name]

        self.roots = nn.Buffer(given("roots"))  # [rounds, outputs]
        self.columns = nn.Buffer(given("columns"))  # [nodes]
        self.thresholds = nn.Buffer(given("thresholds"))  # [nodes]; larger values go right
        self.branches = nn.Buffer(given("branches"))  # [nodes, 2]
        self.values = nn.Parameter(given("values"), requires_grad=False)  # as in a `Tree`
        self.offsets = nn.Buffer(given("offsets"))  # [outputs]

    def forward(self, inputs: Tensor) -> Tensor:
        return as_logits(self.sums(inputs))

    def sums(self, inputs: Tensor) -> Tensor:
        parts = inputs.split(max(_PAIRS_AT_ONCE // self.roots.numel(), 1))
        sums = [self.values[self._leaves(part)].sum(1).flatten(1) for part in parts]
        return self.offsets + torch.cat(sums)

    def _leaves(self, inputs: Tensor) -> Tensor:
        """[N, rounds, trees of a round]. Few paths are deep, so those that have ended drop out."""
        nodes = self.roots.flatten().repeat(len(inputs))
        leaves, pairs = torch.empty_like(nodes), torch.arange(len(nodes), device=nodes.device)
        rows = pairs // self.roots.numel() * inputs.shape[1]  # where each one's inputs start
        values, branches = inputs.flatten(), self.branches.flatten()
        while len(nodes):  # which ends even for a damaged file, as no step goes back
            for _ in range(_STEPS_AT_ONCE):  # index_select is several times as quick as indexing
                compared = values.index_select(0, rows + self.columns.index_select(0, nodes))
                goes_right = compared > self.thresholds.index_select(0, nodes)
                nodes, above = (
                    branches.index_select(0, 2 * nodes + goes_right).maximum(nodes),
                    nodes,
                )
            leaves.index_copy_(0, pairs, nodes)
            moving = (nodes != above).nonzero()[:, 0]
            nodes, pairs, rows = (each.index_select(0, moving) for each in (nodes, pairs, rows))
        return leaves.view(len(inputs), *self.roots.shape)


def as_logits(sums: Tensor) -> Tensor:
    """[N, C]. Two classes have one output z, which becomes (-z / 2, z / 2)."""
    return torch.cat([-sums, sums], dim=1) / 2 if sums.shape[1] == 1 else sums
