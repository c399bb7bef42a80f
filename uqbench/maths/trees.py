"""Sums of decision trees as tensors, so that they are saved and run like any network."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.maths.quickscorer import QuickScorer

_PATHS_PER_CHUNK = 2**18  # a path is one input's way down one tree
_MIN_ROWS_FOR_TABLES = 1024  # fewer do not repay building them
_STEPS_BETWEEN_CHECKS = 3  # for paths that have ended


class Tree(NamedTuple):
    """A decision tree as arrays over its nodes. Each node comes before its children."""

    columns: np.ndarray  # [nodes]
    thresholds: np.ndarray  # [nodes]
    branches: np.ndarray  # [nodes, 2], the left and right child, or negative at a leaf
    values: np.ndarray  # [nodes] or [nodes, outputs]


def forest_state(
    trees: Sequence[Tree], offsets: np.ndarray, per_round: int = 1
) -> dict[str, Tensor]:
    """Return the state dict of a `Forest` that adds these trees to `offsets`.

    A round has `per_round` trees, one for each output, or a single tree with values for all.
    """
    sizes = [len(tree.columns) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    columns, exact_thresholds, branches, values = map(np.concatenate, zip(*trees, strict=True))
    is_leaf = branches[:, 0] < 0
    branches = branches + roots.repeat(sizes)[:, None]
    branches[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    # Rounded down, a threshold sends each float32 input the way that its float64 one would.
    thresholds = exact_thresholds.astype(np.float32)
    was_rounded_up = thresholds > exact_thresholds
    thresholds = np.where(was_rounded_up, np.nextafter(thresholds, -np.inf), thresholds)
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
    """A sum of trees whose nodes all stand in one list. A leaf is its own child on both sides.

    Without a `state`, its tensors are empty until a saved model is loaded into them.
    """

    def __init__(self, state: dict[str, Tensor] | None = None) -> None:
        super().__init__()

        def initial(name: str) -> Tensor:
            return torch.empty(0) if state is None else state[name]

        self.roots = nn.Buffer(initial("roots"))  # [rounds, trees of a round]
        self.columns = nn.Buffer(initial("columns"))  # [nodes]
        self.thresholds = nn.Buffer(initial("thresholds"))  # [nodes]; larger values go right
        self.branches = nn.Buffer(initial("branches"))  # [nodes, 2]
        self.values = nn.Parameter(initial("values"), requires_grad=False)  # as in a `Tree`
        self.offsets = nn.Buffer(initial("offsets"))  # [outputs]

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits [N, C] of inputs [N, D]."""
        return as_logits(self.sums(inputs))

    def sums(self, inputs: Tensor) -> Tensor:
        """Return the offsets plus the values of the leaves that inputs reach, as [N, outputs]."""
        sums = [values.sum(1).flatten(1) for values in self._leaf_values(inputs)]
        return self.offsets + torch.cat(sums)

    def _leaf_values(self, inputs: Tensor) -> Iterator[Tensor]:
        """Yield the leaves' values chunk by chunk, as [n, rounds, trees of a round, ...]."""
        is_worth_tables = inputs.is_cpu and len(inputs) >= _MIN_ROWS_FOR_TABLES
        if is_worth_tables and self._scorer is not None:
            values = self.values[self._scorer.leaf_nodes].numpy()
            for leaves in self._scorer.find_leaves(inputs.numpy(force=True)):
                yield torch.from_numpy(values.take(leaves.reshape(-1, *self.roots.shape), axis=0))
        else:
            for chunk in inputs.split(max(_PATHS_PER_CHUNK // self.roots.numel(), 1)):
                yield self.values[self._leaves(chunk)]

    @cached_property
    def _scorer(self) -> QuickScorer | None:
        """A quicker way to the same leaves, if the trees are as small as those of boosting."""
        arrays = (self.roots.flatten(), self.columns, self.thresholds, self.branches)
        return QuickScorer.build(*(tensor.numpy() for tensor in arrays))

    def _leaves(self, inputs: Tensor) -> Tensor:
        """Return the leaf that each input reaches in each tree, as [N, rounds, trees of a round].

        All paths descend together. Few are deep, so those that have ended drop out. It uses
        index_select, which is several times as quick as indexing.
        """
        nodes = self.roots.flatten().repeat(len(inputs))
        leaves = torch.empty_like(nodes)
        paths = torch.arange(len(nodes), device=nodes.device)
        row_starts = paths // self.roots.numel() * inputs.shape[1]
        flat_inputs, flat_branches = inputs.flatten(), self.branches.flatten()
        while len(nodes):
            for _ in range(_STEPS_BETWEEN_CHECKS):
                parents = nodes
                cells = row_starts + self.columns.index_select(0, parents)
                thresholds = self.thresholds.index_select(0, parents)
                goes_right = flat_inputs.index_select(0, cells) > thresholds
                children = flat_branches.index_select(0, 2 * parents + goes_right)
                nodes = children.maximum(parents)  # no step goes back, even in a damaged file
            leaves.index_copy_(0, paths, nodes)
            moving = (nodes != parents).nonzero()[:, 0]
            nodes = nodes.index_select(0, moving)
            paths = paths.index_select(0, moving)
            row_starts = row_starts.index_select(0, moving)
        return leaves.view(len(inputs), *self.roots.shape)


def as_logits(sums: Tensor) -> Tensor:
    """Return logits [N, C]. Two classes have one output z, which becomes (-z / 2, z / 2)."""
    return torch.cat([-sums, sums], dim=1) / 2 if sums.shape[1] == 1 else sums
