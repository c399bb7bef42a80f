"""Signs in a table's columns that its figures will mislead. Each names the option that mends it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uqbench.core.data import Split
from uqbench.core.roles import Role
from uqbench.data.readers.tabular.columns import Numbers
from uqbench.data.readers.tabular.image_paths import names_images
from uqbench.data.readers.tabular.outliers import is_beyond, limits_of
from uqbench.data.readers.tabular.spelling import name_key
from uqbench.data.user.table_columns import Column, is_named_id, units_of
from uqbench.system.wording import counted, listed

_UNIT_NAME = re.compile(
    r"(patient|subject|participant|user|customer|speaker|session)( ?(no|nbr|number))?"
)
_ROW_NAME = re.compile(r"row ?(name|number)?s?|no|nr|key|serial( number)?|record( number)?")
_LEAST_CHANGES = 30  # of label between neighbours that chance must give, before few mean anything
# How often neighbours' labels differ, as a share of how often chance would make them.
_GIVES_AWAY, _MOSTLY_ALIKE, _ORDERED = 0.03, 0.2, 0.7
_MANY_VALUES = 20
_MANY_ROWS = 0.3
_MOST_WARNINGS = 6


class _Neighbours(NamedTuple):
    """The training rows in the order of a column, each with the next."""

    is_tied: np.ndarray
    changes: np.ndarray  # whether their labels differ
    chance: float  # that any two rows' labels do
    n_classes: int

    def agree(self, among: np.ndarray | slice, bound: float, unavoidable: int = 0) -> bool:
        by_chance = self.chance * len(changes := self.changes[among])
        return by_chance >= _LEAST_CHANGES and changes.sum() - unavoidable <= bound * by_chance


def check_columns(
    columns: Sequence[Column], splits: Mapping[str, Split], is_random: bool
) -> list[str]:
    """The splits' ids are places among the rows. `is_random` if they heed no group or time."""
    train = splits["train"]
    if train.labels.dtype.kind == "f":  # a target is judged by its quarter
        edges = np.unique(np.quantile(train.labels, [0.25, 0.5, 0.75]))
        train = replace(train, labels=np.searchsorted(edges, train.labels))
    train = train.take(np.random.default_rng(0).permutation(len(train)))  # which breaks ties
    known = [split.ids for split in splits.values() if split.role is not Role.OOD]
    held_back = np.setdiff1d(rows := np.concatenate(known), train.ids)
    chance = 1 - np.square(np.bincount(train.labels) / len(train)).sum()
    warnings: list[str] = []
    for column in columns:
        values = column.values if _is_numeric(column) else _with_gaps(*column.values)
        order = np.argsort(values[train.ids], kind="stable")
        ranked, labels = values[train.ids][order], train.labels[order]
        is_tied = (ranked[1:] == ranked[:-1]) | np.isnan(ranked[:-1])  # gaps sort last
        pairs = _Neighbours(is_tied, labels[1:] != labels[:-1], chance, int(labels.max()) + 1)
        repeats = _repeated_ids(column, values[held_back], ranked, pairs) if is_random else None
        warnings += filter(None, [repeats or _leak(column, pairs), _unused(column)])
        warnings += _far_values(column, rows)
    if len(warnings) > _MOST_WARNINGS:
        rest = len(warnings) - _MOST_WARNINGS + 1
        warnings[_MOST_WARNINGS - 1 :] = [f"The check of the columns has {rest:,} more warnings."]
    return warnings


def _is_numeric(column: Column) -> bool:
    return isinstance(column.values, np.ndarray)


def _with_gaps(codes: np.ndarray, keys: list[str]) -> np.ndarray:
    return np.where(codes == keys.index(""), np.nan, codes)


def _repeated_ids(
    column: Column, held_back: np.ndarray, ranked: np.ndarray, pairs: _Neighbours
) -> str | None:
    name, distinct = column.cells.name, np.unique(ranked[~np.isnan(ranked)])
    if len(distinct) < _MANY_VALUES or (distinct % 1).any() or not len(held_back):
        return None
    if (share := np.isin(held_back, distinct).mean()) < _MANY_ROWS:
        return None
    # A measurement that decides the label does so for nearby values too, and an id does not.
    has_order = _is_numeric(column) and (pairs.changes[~pairs.is_tied].mean() < pairs.chance / 2)
    acts_as_id = pairs.agree(pairs.is_tied, _MOSTLY_ALIKE) and not has_order
    if not (acts_as_id or is_named_id(name) or _UNIT_NAME.fullmatch(name_key(name))):
        return None
    return (
        f"Column {name} looks like an id, and {share:.0%} of the rows outside training share its "
        "value with a training row. The figures then show how well those ids are remembered. To "
        f"test on new ones, set {_option('group', _quoted(name))}."
    )


def _leak(column: Column, pairs: _Neighbours) -> str | None:
    if column.encoder is None:
        return None
    name, values = column.cells.name, column.values
    fix = f"add {_option('drop', f'[{_quoted(name)}]')}."
    if _is_numeric(column) and _numbers_rows(name, values) and pairs.agree(slice(None), _ORDERED):
        return (
            f"Column {name} seems to number the rows, and their order gives the label away. "
            f"Unless it is a measurement, {fix}"
        )
    if pairs.agree(slice(None), _GIVES_AWAY, _unavoidable(column, pairs)):
        return (
            f"Column {name} alone gives the label away, as a copy of it would. Unless it is known "
            f"before the label is, {fix}"
        )
    return None


def _unavoidable(column: Column, pairs: _Neighbours) -> int:
    """Each class has one stretch of a measurement, but may have many of a column's few values."""
    has_few = column.cells.n_distinct <= len(pairs.changes) / 10
    return int(pairs.changes[~pairs.is_tied].sum()) if has_few else pairs.n_classes


def _numbers_rows(name: str, values: np.ndarray) -> bool:
    if np.isnan(values).any() or (values % 1).any():
        return False
    steps = np.diff(values)
    is_named = is_named_id(name) or bool(_ROW_NAME.fullmatch(name_key(name)))
    return bool(is_named or max((steps > 0).mean(), (steps < 0).mean()) > 0.95)


def _far_values(column: Column, rows: np.ndarray) -> Iterator[str]:
    if not isinstance(encoder := column.encoder, Numbers):
        return
    values = column.values[rows]
    effect = "They are read as gaps, since they would flatten the others."
    if not (is_far := encoder.is_far(values)).any():
        is_far, effect = is_beyond(values, *limits_of(values)), "They are used as they are."
    if is_far.any():
        far, usual = np.unique(values[is_far]), values[~is_far]
        shown = [f"{value:.10g}" for value in far[:3]]
        first = column.cells.sheet.cells.index[rows[is_far].min()]
        markers = ",".join(map(_quoted, (*column.cells.missing, *shown)))
        yield (
            f"Column {column.cells.name} has values far from its others, which go from "
            f"{np.nanmin(usual):g} to {np.nanmax(usual):g}: {', '.join(shown)} "
            f"({counted(is_far.sum(), 'row')}, from row {first}). {effect} Correct them, or if "
            "they mean that there is no value, add "
            f"{_option('missing', f'[{markers}]')}."
        )


def _unused(column: Column) -> str | None:
    """A dropped column that was probably meant as an input."""
    cells = column.cells
    if column.encoder or _is_numeric(column):
        return None
    if names_images(cells):
        return (
            f"Column {cells.name} names images, which are not used. To train on them in place of "
            f"the other columns, set {_option('images', _quoted(cells.name))}."
        )
    if 1 < len(units := units_of(cells)) <= 4 and max(map(len, units)) > 1:
        return (
            f"Column {cells.name} is left out, since it mixes the units {listed(sorted(units))}. "
            "Write it in one unit, or name it in dataset.drop."
        )
    return None


def _quoted(text: str) -> str:
    """As Hydra needs it."""
    is_plain = re.fullmatch(r"[\w/.?-]+", text, re.ASCII) and text.lower() not in ("null", "nan")
    return text if is_plain else json.dumps(text, ensure_ascii=False).replace("${", "\\${")


def _option(key: str, value: str) -> str:
    return shlex.quote(f"dataset.{key}={value}")
