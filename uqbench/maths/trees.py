"""Sums of decision trees as tensors, so that they are saved and run like any network."""

from functools import cached_property

import torch
from torch import Tensor, nn

from uqbench.maths.chunks import chunks
from uqbench.maths.exporting import is_exporting

_PAIRS_AT_ONCE = 2**18  # of an input and a tree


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
        self.values = nn.Parameter(given("values"), requires_grad=False)  # [nodes]
        self.offsets = nn.Buffer(given("offsets"))  # [outputs]

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits [N, C]. Two classes have one output z, which becomes (-z / 2, z / 2)."""
        sums = self.sums(inputs)
        return torch.cat([-sums, sums], dim=1) / 2 if sums.shape[1] == 1 else sums

    def sums(self, inputs: Tensor) -> Tensor:
        parts = chunks(inputs, _PAIRS_AT_ONCE // self.roots.numel())
        return self.offsets + torch.cat([self.values[self._leaves(part)].sum(1) for part in parts])

    def _leaves(self, inputs: Tensor) -> Tensor:
        """[N, rounds, outputs]. All trees descend together, until every input is at a leaf."""
        nodes = self.roots.flatten().expand(inputs.shape[0], -1)
        for _ in range(self._depth):
            goes_right = inputs.gather(1, self.columns[nodes]) > self.thresholds[nodes]
            nodes, above = self.branches.flatten()[2 * nodes + goes_right], nodes
            if not is_exporting() and nodes.equal(above):
                break
        return nodes.unflatten(1, self.roots.shape)

    @cached_property
    def _depth(self) -> int:
        depth, level = 0, self.roots.flatten()
        while (is_inner := (below := self.branches[level])[:, 0] != level).any():
            if (below[is_inner] <= level[is_inner, None]).any():
                raise ValueError("a tree leads back up")
            depth, level = depth + 1, below[is_inner].unique()
        return depth
