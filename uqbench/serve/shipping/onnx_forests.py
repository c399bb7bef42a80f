"""Forests as ONNX's own operator, which is many times faster than walking trees with tensors."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.maths.trees import Forest

if TYPE_CHECKING:
    from onnxscript import ir

_OPERATOR = "TreeEnsembleRegressor"
_DOMAIN, _DOMAIN_VERSION = "ai.onnx.ml", 3


def use_placeholders_for_forests(model: nn.Module) -> list[Forest]:
    """Make each of a model's forests trace as an empty node, and return those forests.

    Tracing a million attributes would take long, so `fill_in_forests` adds them afterwards.
    """
    forests = [module for module in model.modules() if isinstance(module, Forest)]
    for index, forest in enumerate(forests):
        vars(forest)["sums"] = partial(_placeholder, index, forest.offsets)
    return forests


def fill_in_forests(graph: "ir.Graph", forests: Sequence[Forest]) -> None:
    """Give each empty node in an exported graph the trees of its forest."""
    from onnxscript import ir

    for node in graph:
        if node.op_type == _OPERATOR:
            forest = forests[node.attributes.pop("forest_index").value]
            for attribute in ir.convenience.convert_attributes(_attributes(forest)):
                node.attributes[attribute.name] = attribute


def _placeholder(index: int, offsets: Tensor, inputs: Tensor) -> Tensor:
    return offsets + torch.onnx.ops.symbolic(
        f"{_DOMAIN}::{_OPERATOR}",
        [inputs],
        {"forest_index": index},
        dtype=torch.float32,
        shape=[inputs.shape[0], len(offsets)],
        version=_DOMAIN_VERSION,
    )


def _attributes(forest: Forest) -> dict[str, int | list[int] | list[float] | list[str]]:
    """Describe a forest as the operator does, in which each tree counts its nodes from 0."""
    roots, branches = forest.roots.flatten().numpy(), forest.branches.numpy()
    nodes = np.arange(len(branches))
    is_leaf = branches[:, 0] == nodes  # a leaf leads to itself
    tree_ids = np.searchsorted(roots, nodes, side="right") - 1
    node_ids = nodes - roots[tree_ids]
    children = np.where(is_leaf[:, None], 0, branches - roots[tree_ids, None])

    values = forest.values.numpy().reshape(len(nodes), -1)
    is_listed = np.ones(values.shape, bool)
    if values.shape[1] > 1:  # a leaf with several values omits its zeros
        is_listed = values != 0
    leaves, columns = np.nonzero(is_leaf[:, None] & is_listed)
    # A tree gives either all outputs, or the one that its turn in a round of boosting stands for.
    targets = columns + tree_ids[leaves] % forest.roots.shape[1]
    return {
        "nodes_treeids": tree_ids.tolist(),
        "nodes_nodeids": node_ids.tolist(),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_featureids": forest.columns.tolist(),
        "nodes_values": forest.thresholds.tolist(),
        "nodes_truenodeids": children[:, 0].tolist(),
        "nodes_falsenodeids": children[:, 1].tolist(),
        "target_treeids": tree_ids[leaves].tolist(),
        "target_nodeids": node_ids[leaves].tolist(),
        "target_ids": targets.tolist(),
        "target_weights": values[leaves, columns].tolist(),
        "n_targets": len(forest.offsets),
    }
