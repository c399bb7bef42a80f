"""OOD sets that any table can have: a held-out part of one column, and rows with made-up faults."""

from dataclasses import replace

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.data.user.table_columns import Column
from uqbench.runtime.columns import Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns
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
    assert evaluated.raw
    raw, shuffled = evaluated.raw, inputs.copy()
    cells, numbers = dict(raw.cells), dict(raw.numbers)
    for column, (start, end) in zip(layout.columns, layout.spans, strict=True):
        order = random.permutation(len(inputs))
        shuffled[:, start:end] = inputs[order, start:end]
        cells[column.name] = cells[column.name][order]
        if column.name in numbers:
            numbers[column.name] = numbers[column.name][order]
    # In a table of few categories, a mixed row is often a real one.
    real = {row.tobytes() for split in splits.values() for row in split.inputs}
    if len(rows := np.flatnonzero([row.tobytes() not in real for row in shuffled])):
        mixed = replace(raw, cells=cells, numbers=numbers).take(rows)
        splits[Role.OOD.named("shuffled")] = Split.unlabelled(shuffled[rows], raw=mixed)

    changes = np.zeros_like(inputs)
    starts = {}
    # The raw numbers differ in their last digits, and would change the set's fingerprint.
    for (start, _), column, (_, values, _) in zip(
        layout.spans, layout.columns, layout.decoded(inputs), strict=True
    ):
        if isinstance(column, Numbers):
            starts[column.name] = start
            changes[:, start] = np.nan_to_num((_WRONG_UNIT - 1) * values / column.deviation)
    draws = random.random(changes.shape) * (changes != 0)
    if len(rows := np.flatnonzero(draws.any(axis=1))):
        is_drawn = draws == draws.max(axis=1, keepdims=True)
        numbers = {
            name: raw.numbers[name] * np.where(is_drawn[:, start], _WRONG_UNIT, 1)
            for name, start in starts.items()
        }
        scaled = RawColumns({**raw.cells, **numbers}, numbers).take(rows)
        wrong = (inputs + is_drawn * changes)[rows]
        splits[Role.OOD.named("wrong_unit")] = Split.unlabelled(wrong, raw=scaled)
    groups = {
        group: found
        for group, names in _GROUPS.items()
        if (found := tuple(name for name in names if Role.OOD.named(name) in splits))
    }
    return replace(data, splits=splits, ood_groups=groups)
