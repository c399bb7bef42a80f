"""The tables find the leaves that scikit-learn finds by descending its own trees."""

import numpy as np
import pytest
from sklearn.tree import ExtraTreeRegressor

from uqbench.maths.quickscorer import QuickScorer
from uqbench.maths.trees import Tree, forest_state


def rows(count, seed):
    """Draw three numbers, a rounded one that ties with thresholds, and twelve one-hot columns."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(count, 4))
    numbers[:, 3] = numbers[:, 3].round()
    return np.hstack([numbers, np.eye(12)[rng.integers(12, size=count)]], dtype=np.float32)


def tabulate(estimators):
    """Return the scorer of these trees, and the index of each tree's root."""
    trees = [
        Tree(
            tree.feature,
            tree.threshold,
            np.column_stack([tree.children_left, tree.children_right]),
            tree.value[:, 0, 0],
        )
        for tree in (estimator.tree_ for estimator in estimators)
    ]
    state = {name: tensor.numpy() for name, tensor in forest_state(trees, np.zeros(1)).items()}
    roots = state["roots"].ravel()
    return QuickScorer.build(roots, state["columns"], state["thresholds"], state["branches"]), roots


def grow(n_leaves, seed=0):
    inputs = rows(300, seed)
    return ExtraTreeRegressor(max_leaf_nodes=n_leaves, random_state=seed).fit(
        inputs, inputs @ np.arange(16)
    )


@pytest.mark.parametrize("count", [1, 5000])
def test_every_row_reaches_the_leaf_that_it_would_by_descending(count):
    estimators = [grow(n_leaves, seed=n_leaves) for n_leaves in range(2, 32)]
    estimators.append(ExtraTreeRegressor().fit(rows(5, seed=0), np.zeros(5)))  # a lone leaf
    scorer, roots = tabulate(estimators)
    assert len(scorer.tables) < len(set(scorer.columns))  # some columns share one

    inputs = rows(count, seed=99)
    leaves = scorer.leaf_nodes[np.concatenate(list(scorer.find_leaves(inputs)))]
    expected = np.column_stack([estimator.apply(inputs) for estimator in estimators])
    np.testing.assert_array_equal(leaves - roots, expected)


def test_a_tree_with_more_leaves_than_bits_is_left_to_descend():
    assert tabulate([grow(5), grow(32)])[0] is None
