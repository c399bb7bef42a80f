"""Forests as ONNX's own operator, which takes a fraction of the time of their tensors' steps."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.maths.trees import Forest

_OPERATOR, _DOMAIN, _VERSION = "TreeEnsembleRegressor", "ai.onnx.ml", 3


def mark_forests(model: nn.Module) -> list[Forest]:
    """From now on each gives an empty node, since tracing a million attributes would take long."""
    forests = [module for module in model.modules() if isinstance(module, Forest)]
    for number, forest in enumerate(forests):
        vars(forest)["sums"] = partial(_empty_node, number, forest.offsets)
    return forests


def fill_in_forests(graph: Any, forests: list[Forest]) -> None:
    from onnxscript import ir

    for node in graph:
        if node.op_type == _OPERATOR:
            forest = forests[node.attributes.pop("number").value]
            for attribute in ir.convenience.convert_attributes(_attributes(forest)):
                node.attributes[attribute.name] = attribute


def _empty_node(number: int, offsets: Tensor, inputs: Tensor) -> Tensor:
    name, shape = f"{_DOMAIN}::{_OPERATOR}", [inputs.shape[0], len(offsets)]
    return offsets + torch.onnx.ops.symbolic(
        name, [inputs], {"number": number}, dtype=torch.float32, shape=shape, version=_VERSION
    )


def _attributes(forest: Forest) -> dict[str, Any]:
    roots, branches = forest.roots.flatten().numpy(), forest.branches.numpy()
    nodes = np.arange(len(branches))
    trees, is_leaf = np.searchsorted(roots, nodes, side="right") - 1, branches[:, 0] == nodes
    places = nodes - roots[trees]  # within their trees
    children = np.where(is_leaf[:, None], 0, branches - roots[trees, None])
    values = forest.values.numpy().reshape(len(nodes), -1)
    leaves, columns = np.nonzero(is_leaf[:, None] & ((values != 0) | (values.shape[1] == 1)))
    arrays = {
        "nodes_treeids": trees,
        "nodes_nodeids": places,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": forest.columns.numpy(),
        "nodes_values": forest.thresholds.numpy(),
        "nodes_truenodeids": children[:, 0],
        "nodes_falsenodeids": children[:, 1],
        "target_treeids": trees[leaves],
        "target_nodeids": places[leaves],
        "target_ids": columns + trees[leaves] % forest.roots.shape[1],
        "target_weights": values[leaves, columns],
    }
    return {name: array.tolist() for name, array in arrays.items()} | {
        "n_targets": len(forest.offsets)
    }
