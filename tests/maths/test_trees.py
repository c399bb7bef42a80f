import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor

from uqbench.maths.trees import Forest, Tree, forest_state


@pytest.mark.parametrize(("max_leaves", "has_tables"), [(12, True), (200, False)])
def test_sums_are_scikit_learns_however_many_rows_come_at_once(max_leaves, has_tables):
    inputs = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
    oracle = ExtraTreesRegressor(5, max_leaf_nodes=max_leaves, random_state=0)
    oracle.fit(inputs, np.sin(inputs).sum(1))
    trees = []
    for tree in (estimator.tree_ for estimator in oracle.estimators_):
        branches = np.column_stack([tree.children_left, tree.children_right])
        trees.append(Tree(tree.feature, tree.threshold, branches, tree.value.ravel()))
    forest = Forest(forest_state(trees, offsets=np.zeros(1)))
    assert (forest._scorer is not None) == has_tables

    rows = torch.tensor(inputs)
    np.testing.assert_allclose(forest.sums(rows)[:, 0] / 5, oracle.predict(inputs), atol=1e-5)
    rows[:3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    in_halves = torch.cat([forest.sums(half) for half in rows.split(1000)])
    assert torch.equal(forest.sums(rows), in_halves)
