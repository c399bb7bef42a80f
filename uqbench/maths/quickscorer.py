"""Lucchese et al. (2015), QuickScorer: finds the leaves of many small trees without descending.

Each tree has a bit for each of its leaves, from left to right. An input that goes right at a node
cannot end in that node's left subtree, so it clears those bits, whether it visits the node or not.
Its leaf is then the lowest bit that is still set.

Which bits a column clears depends only on how many of its thresholds the value exceeds, so that is
looked up in a table. Columns with few thresholds, such as one-hot ones, share a table.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_MAX_LEAVES = 31  # the bits of a positive int32
_ALL_LEAVES = np.int32(2**_MAX_LEAVES - 1)
_MAX_SHARED_TABLE_ROWS = 256
# Beyond these, descending the trees is quicker or smaller.
_MAX_TABLES = 64
_MAX_TABLE_CELLS = 2**23
_PATHS_PER_CHUNK = 2**16  # so that the bits of a chunk stay in the CPU's cache


@dataclass(frozen=True)
class QuickScorer:
    """The tables for T trees, which test K distinct pairs of a column and a threshold."""

    columns: np.ndarray  # [K]
    thresholds: np.ndarray  # [K]
    strides: np.ndarray  # [K], by which exceeding a threshold moves the row of its table
    table_starts: np.ndarray  # [tables], the first of each table's tests, which are adjacent
    tables: list[np.ndarray]  # each [rows, T], the bits that stay set
    leaf_nodes: np.ndarray  # [T * _MAX_LEAVES], the node behind each bit of each tree

    @classmethod
    def build(
        cls, roots: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, branches: np.ndarray
    ) -> "QuickScorer | None":
        """Tabulate the arrays of a `Forest`, or return None if its trees are too large for that."""
        n_trees, n_nodes = len(roots), len(columns)
        sizes = np.diff(roots, append=n_nodes)
        splits = np.flatnonzero(branches[:, 0] != np.arange(n_nodes))
        if sizes.max() >= 2 * _MAX_LEAVES or not len(splits):
            return None
        tests, test_of_split = np.unique(
            np.column_stack([columns[splits], thresholds[splits]]), axis=0, return_inverse=True
        )
        _, tests_per_column = np.unique(tests[:, 0], return_counts=True)
        table_of_column, stride_of_column, table_sizes = _share_tables(tests_per_column + 1)
        if len(table_sizes) > _MAX_TABLES or sum(table_sizes) * n_trees > _MAX_TABLE_CELLS:
            return None

        tree_of_node = np.repeat(np.arange(n_trees), sizes)
        first_leaf, n_leaves = _leaf_ranges(splits, branches)
        left = branches[splits, 0]
        left_bits = (((1 << n_leaves[left]) - 1) << first_leaf[left]).astype(np.int32)
        kept_bits = np.full((len(tests), n_trees), _ALL_LEAVES)  # if the test's value is exceeded
        np.bitwise_and.at(kept_bits, (test_of_split.ravel(), tree_of_node[splits]), ~left_bits)

        untested = np.full((1, n_trees), _ALL_LEAVES)
        tables = [untested] * len(table_sizes)
        bits_by_column = np.split(kept_bits, np.cumsum(tests_per_column)[:-1])
        for index, bits in zip(table_of_column, bits_by_column, strict=True):
            by_bin = np.bitwise_and.accumulate(np.vstack([untested, bits]))
            tables[index] = (by_bin[:, None] & tables[index]).reshape(-1, n_trees)
        table_of_test = np.repeat(table_of_column, tests_per_column)

        leaves = np.setdiff1d(np.arange(n_nodes), splits)
        leaf_nodes = np.zeros(n_trees * _MAX_LEAVES, np.int64)
        leaf_nodes[tree_of_node[leaves] * _MAX_LEAVES + first_leaf[leaves]] = leaves
        return cls(
            columns=tests[:, 0].astype(np.int64),
            thresholds=tests[:, 1].astype(thresholds.dtype),
            strides=stride_of_column.repeat(tests_per_column),
            table_starts=np.searchsorted(table_of_test, np.arange(len(tables))),
            tables=tables,
            leaf_nodes=leaf_nodes,
        )

    def find_leaves(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the leaves [n, T] of inputs [N, D] chunk by chunk, as indices into `leaf_nodes`."""
        n_trees = self.tables[0].shape[1]
        # The float32 that equals 2^k has k + 127 in its bits from the 23rd on.
        tree_starts = np.arange(n_trees, dtype=np.int32) * _MAX_LEAVES - 127
        chunk_size = max(_PATHS_PER_CHUNK // n_trees, 1)
        for start in range(0, len(inputs), chunk_size):
            chunk = inputs[start : start + chunk_size]
            exceeds = chunk.take(self.columns, axis=1) > self.thresholds  # [n, K]
            # No matrix product: its BLAS threads would fight torch's for the cores.
            table_rows = np.add.reduceat(exceeds * self.strides, self.table_starts, axis=1).T
            bits = self.tables[0].take(table_rows[0], axis=0)
            for table, rows in zip(self.tables[1:], table_rows[1:], strict=True):
                bits &= table.take(rows, axis=0)
            lowest_bit = bits & -bits
            yield (lowest_bit.astype(np.float32).view(np.int32) >> 23) + tree_starts


def _share_tables(n_bins: np.ndarray) -> tuple[list[int], np.ndarray, list[int]]:
    """Return each column's table and its stride there, and each table's number of rows.

    A table has a row for each combination of its columns' bins.
    """
    tables, strides, table_sizes = [], [], list[int]()
    for count in n_bins.tolist():
        if not table_sizes or table_sizes[-1] * count > _MAX_SHARED_TABLE_ROWS:
            table_sizes.append(1)
        tables.append(len(table_sizes) - 1)
        strides.append(table_sizes[-1])
        table_sizes[-1] *= count
    return tables, np.array(strides), table_sizes


def _leaf_ranges(splits: np.ndarray, branches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the leaves under each node: the first one's rank in its tree, and their number."""
    left, right = branches[splits].T
    n_leaves = np.ones(len(branches), np.int64)
    for _ in range(_MAX_LEAVES):  # each pass settles one more level, and no tree is deeper
        n_leaves[splits] = n_leaves[left] + n_leaves[right]
    first_leaf = np.zeros(len(branches), np.int64)
    for _ in range(_MAX_LEAVES):
        first_leaf[left] = first_leaf[splits]
        first_leaf[right] = first_leaf[splits] + n_leaves[left]
    return first_leaf, n_leaves
