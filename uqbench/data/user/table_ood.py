"""OOD sets that any table can have: a held-out part of one column, and rows with made-up faults."""

from dataclasses import replace

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.data.user.table_columns import Column
from uqbench.runtime.columns import Numbers
from uqbench.runtime.layout import Layout
from uqbench.system.errors import UserError

_HELD_SHARE, _LEAST_SHARE = 0.1, 0.05
_WRONG_UNIT = 10
_GROUPS = {"near": ("holdout", "range"), "far": ("wrong_unit", "shuffled")}


def held_out_rows(column: Column) -> np.ndarray:
    """Those in the top tenth of a number, or of the rarest category that is not very rare."""
    if column.is_numeric:
        is_held = column.values > np.nanquantile(column.values, 1 - _HELD_SHARE, method="lower")
    else:
        shares = np.bincount(codes := column.values[0]) / len(codes)
        is_held = codes == np.where(shares >= _LEAST_SHARE, shares, np.inf).argmin()
    if not 0 < is_held.mean() < 0.5:
        raise UserError(
            f"dataset.holdout_column={column.cells.name} has no small part to hold out."
        )
    return is_held


def with_faults(data: Data, layout: Layout, evaluated: Split) -> Data:
    """Copies of the evaluated rows: with one number ten times too large, and with mixed columns."""
    random, inputs, splits = np.random.default_rng(0), evaluated.inputs, dict(data.splits)
    shuffled = inputs.copy()
    for start, end in layout.spans:
        shuffled[:, start:end] = random.permutation(inputs[:, start:end])
    # In a table of few categories, a mixed row is often a real one.
    real = {row.tobytes() for split in splits.values() for row in split.inputs}
    if len(mixed := shuffled[[row.tobytes() not in real for row in shuffled]]):
        splits[Role.OOD.named("shuffled")] = Split.unlabelled(mixed)

    changes = np.zeros_like(inputs)
    for (start, _), column, (_, raw, _) in zip(
        layout.spans, layout.columns, layout.decoded(inputs), strict=True
    ):
        if isinstance(column, Numbers):
            changes[:, start] = np.nan_to_num((_WRONG_UNIT - 1) * raw / column.deviation)
    draws = random.random(changes.shape) * (changes != 0)
    if len(rows := np.flatnonzero(draws.any(axis=1))):
        is_drawn = draws == draws.max(axis=1, keepdims=True)
        splits[Role.OOD.named("wrong_unit")] = Split.unlabelled((inputs + is_drawn * changes)[rows])
    groups = {
        group: found
        for group, names in _GROUPS.items()
        if (found := tuple(name for name in names if Role.OOD.named(name) in splits))
    }
    return replace(data, splits=splits, ood_groups=groups)
