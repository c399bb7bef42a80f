"""OOD sets that any table can have: a held-out part of one column, and rows with made-up faults."""

from dataclasses import replace

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.data.source import HELD_OUT_SETS
from uqbench.data.user.table.columns import Column
from uqbench.runtime.columns import Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.table import Table
from uqbench.system.errors import UserError

_TOP_SHARE = 0.1  # of a numeric column's values, which are held out
_SMALLEST_CATEGORY = 0.05  # that may be held out, as a share of the rows
_WRONG_UNIT = 10  # the factor by which a number is too large
_OOD_GROUPS = {"near": HELD_OUT_SETS, "far": ("wrong_unit", "shuffled")}


def mark_held_out_rows(column: Column) -> np.ndarray:
    """Mark the rows in a numeric column's top tenth, or in the rarest of the common categories."""
    if column.is_numeric:
        is_held_out = column.values > np.nanquantile(column.values, 1 - _TOP_SHARE, method="lower")
    else:
        shares = np.bincount(column.values) / len(column.values)
        rarest = np.where(shares >= _SMALLEST_CATEGORY, shares, np.inf).argmin()
        is_held_out = column.values == rarest
    if not 0 < is_held_out.mean() < 0.5:
        raise UserError(f"dataset.holdout_column={column.name} has no small part to hold out.")
    return is_held_out


def with_faults(data: Data, layout: Layout, evaluated: Split) -> Data:
    """Add two OOD sets of faulty copies of the evaluated rows, and call each set near or far."""
    generator = np.random.default_rng(0)
    real_rows = {row.tobytes() for split in data.splits.values() for row in split.inputs}
    faulty = {
        "shuffled": _shuffle_columns(evaluated, layout, real_rows, generator),
        "wrong_unit": _scale_one_number(evaluated, layout, generator),
    }
    splits = dict(data.splits)
    splits |= {Role.OOD.named(name): split for name, split in faulty.items() if len(split)}
    ood_groups = {}
    for group, names in _OOD_GROUPS.items():
        present = tuple(name for name in names if Role.OOD.named(name) in splits)
        if present:
            ood_groups[group] = present
    return replace(data, splits=splits, ood_groups=ood_groups)


def _shuffle_columns(
    split: Split, layout: Layout, real_rows: set[bytes], generator: np.random.Generator
) -> Split:
    """Return the rows with each column permuted by itself."""
    assert split.raw
    inputs = split.inputs.copy()
    cells, numbers = dict(split.raw.cells), dict(split.raw.numbers)
    for column, block in layout.blocks(inputs):
        order = generator.permutation(len(inputs))
        block[:] = block[order]
        cells[column.name] = cells[column.name][order]
        if column.name in numbers:
            numbers[column.name] = numbers[column.name][order]
    # In a table of few categories, a shuffled row is often a real one.
    rows = np.flatnonzero([row.tobytes() not in real_rows for row in inputs])
    table = replace(split.raw, cells=cells, numbers=numbers)
    return Split.unlabelled(inputs[rows], raw=table.take(rows))


def _scale_one_number(split: Split, layout: Layout, generator: np.random.Generator) -> Split:
    """Return the rows that have a number other than zero, with one of those ten times too large."""
    assert split.raw
    changes = np.zeros_like(split.inputs)  # that each input would undergo
    input_by_name = {}
    # The raw numbers differ from these in their last digits, and would change the fingerprint.
    decoded = {name: values for name, values, _ in layout.decoded(split.inputs)}
    for column, (start, _) in zip(layout.columns, layout.spans, strict=True):
        if isinstance(column, Numbers):
            input_by_name[column.name] = start
            change = (_WRONG_UNIT - 1) * decoded[column.name] / column.deviation
            changes[:, start] = np.nan_to_num(change)
    # Of the inputs that would change, each row takes the one with the highest random draw.
    draws = generator.random(changes.shape) * (changes != 0)
    is_scaled = draws == draws.max(axis=1, keepdims=True)
    inputs = split.inputs + is_scaled * changes
    numbers = {
        name: split.raw.numbers[name] * np.where(is_scaled[:, index], _WRONG_UNIT, 1)
        for name, index in input_by_name.items()
    }
    table = Table({**split.raw.cells, **numbers}, numbers)
    rows = np.flatnonzero(draws.any(axis=1))
    return Split.unlabelled(inputs[rows], raw=table.take(rows))
