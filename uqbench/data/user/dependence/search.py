"""The search for units, an order in time and copies, and what its findings mean for the split."""

from dataclasses import dataclass, replace

import numpy as np

from uqbench.data.readers.tabular.time_order import Times
from uqbench.data.user.column_values import ColumnValues, tied_pairs
from uqbench.data.user.dependence.copies import HARMLESS_REPEAT_SHARE, find_copies
from uqbench.data.user.dependence.order import (
    TimeOrder,
    find_row_order,
    find_time_order,
    trains_every_class,
)
from uqbench.data.user.dependence.rows import Rows, SearchColumn
from uqbench.data.user.dependence.shots import find_repeated_shots
from uqbench.data.user.dependence.units import Units, find_units
from uqbench.system.notice import Notice

_MIN_ROWS = 20
_MANY_ROWS_PER_UNIT = 20
_MIN_TIME_SPAN = 0.05  # between two rows of a group, as a share of all rows


@dataclass(frozen=True)
class RowDependence:
    """The groups and times that splits and folds must respect. Independent rows have neither.

    Attributes:
        groups: [N] each row's group. No two splits share one.
        times: Each row's time. Later splits get later rows.
        group_name: The column or pattern that gives the groups, or an empty text for copies.
        time_name: The column that gives the times, or a description of their order.
        id_column: The column that the search has found to name the groups. It is no input.
        time_column: The column that the search has found to tell the time.
        units: The units that the search has found, if any. The data cannot prove whether later
            rows will belong to these or to new ones, so the split assumes the likelier case.
        notes: What the search has found, for the terminal.
    """

    groups: np.ndarray | None = None
    times: Times | None = None
    group_name: str = ""
    time_name: str = ""
    id_column: SearchColumn | None = None
    time_column: SearchColumn | None = None
    units: Units | None = None
    notes: tuple[Notice, ...] = ()

    @property
    def split_by(self) -> str:
        """How the rows are split, in words, or an empty text if at random."""
        phrases = []
        if self.groups is not None and self.group_name:
            phrases.append(f"by {self.group_name}")
        elif self.groups is not None:
            phrases.append("with copies kept together")
        if self.times is not None:
            phrases.append(f"in the order of {self.time_name}")
        return " and ".join(phrases)

    def extended(self, n_rows: int) -> "RowDependence":
        """Pad the groups and times to `n_rows`. A new row is its own group, with the last time."""

        def repeat_last(values: np.ndarray) -> np.ndarray:
            return np.pad(values, (0, n_rows - len(values)), mode="edge")

        def add_groups(groups: np.ndarray) -> np.ndarray:
            return np.append(groups, groups.max() + 1 + np.arange(n_rows - len(groups)))

        groups, times, units = self.groups, self.times, self.units
        if groups is not None:
            groups = add_groups(groups)
        if times:
            times = times._replace(ranks=repeat_last(times.ranks), values=repeat_last(times.values))
        if units:
            units = replace(units, groups=add_groups(units.groups))
        return replace(self, groups=groups, times=times, units=units)

    def with_unit_split_flipped(self) -> "RowDependence":
        """Group by the found units if the split does not, and stop doing so if it does."""
        if self.units is None:
            return self
        if self.units.later_units_are_new:
            return replace(self, groups=None, group_name="")
        return replace(self, groups=self.units.groups, group_name=self.units.column.name)


def find_dependence(
    rows: Rows, declared: RowDependence, seeks_groups: bool = True, seeks_times: bool = True
) -> RowDependence:
    """Add what the rows show to the groups or times that the user has declared."""
    if len(rows) < _MIN_ROWS:
        return declared
    seeks_groups = seeks_groups and declared.groups is None
    seeks_times = seeks_times and declared.times is None

    units = find_units(rows) if seeks_groups else None
    groups = units.groups if units and units.later_units_are_new else declared.groups
    order = find_time_order(rows, groups) if seeks_times else None
    if units and order:
        units = _reconcile_with_order(units, order)

    dependence = declared
    if units:
        dependence = _with_units(dependence, units, rows)
    if order:
        dependence = _with_order(dependence, order)
    # Units that are followed through time already explain why some rows resemble one another.
    if seeks_groups and dependence.groups is None and not (units and order):
        dependence = _with_copies(dependence, rows)
    if seeks_times and dependence.times is None:
        row_order = find_row_order(rows, dependence.groups)
        if row_order:
            dependence = _with_order(dependence, row_order)
    return dependence


def _reconcile_with_order(units: Units, order: TimeOrder) -> Units | None:
    """Return what is left of the units once the rows are split in time."""
    if units.column is order.column or not _groups_span_time(units.groups, order.times):
        return None  # they are stretches of time, as days are, which the order keeps apart already
    if np.median(units.column.counts) > _MANY_ROWS_PER_UNIT:
        # These are followed through time, as shops are, so later rows will mostly be theirs.
        return replace(units, later_units_are_new=False)
    return units


def _groups_span_time(groups: np.ndarray, times: Times) -> bool:
    """Return whether the rows of one group lie far apart in time, on average."""
    ranks = ColumnValues(times.ranks, is_category=False).ranks()
    first, second = tied_pairs(groups)
    return bool(abs(ranks[first] - ranks[second]).mean() > _MIN_TIME_SPAN)


def _with_units(dependence: RowDependence, units: Units, rows: Rows) -> RowDependence:
    """Record the units, and group by them if later rows will be of new ones."""
    dependence = replace(dependence, units=units, notes=(*dependence.notes, _describe(units)))
    if not units.later_units_are_new:
        return dependence
    groups = units.groups
    if units.column.is_gap.mean() > HARMLESS_REPEAT_SHARE:
        groups = _fill_gaps_from_copies(units, rows)
    id_column = units.column if units.is_id else None
    return replace(dependence, groups=groups, group_name=units.column.name, id_column=id_column)


def _describe(units: Units) -> Notice:
    """Return the note on how these units are split, with the forest's evidence."""
    evidence = (
        "A quick forest has {on_new} on rows with a new {column}, and {on_known} on further rows "
        "of a known one."
    )
    if units.later_units_are_new:
        code = "split_by_unit"
        template = "Split by {column}, since its rows depend on one another. "
        template += evidence + " dataset.group=null splits at random."
    else:
        code = "tested_on_known_units"
        template = "The figures hold for rows whose {column} occurs in these data. "
        template += evidence + " dataset.group={column} tests on new ones."
    on_new, on_known = units.probe.describe_scores(unit_is_input=units.column.is_input)
    return Notice(code, template, column=units.column.name, on_new=on_new, on_known=on_known)


def _fill_gaps_from_copies(units: Units, rows: Rows) -> np.ndarray:
    """Give each row without an id the unit of its near-copies, or else a group with them."""
    other_columns = [column for column in rows.columns if column is not units.column]
    clusters = find_copies(replace(rows, columns=other_columns))
    if clusters is None:
        return units.groups
    has_id = ~units.column.is_gap
    group_of_cluster = units.groups.max() + 1 + np.arange(len(rows))
    group_of_cluster[clusters[has_id]] = units.groups[has_id]
    return np.where(has_id, units.groups, group_of_cluster[clusters])


def _with_order(dependence: RowDependence, order: TimeOrder) -> RowDependence:
    note = Notice(
        "split_in_time",
        "Split in the order of {name}, since the data move with it. dataset.time=null splits at "
        "random.",
        name=order.name,
    )
    return replace(
        dependence,
        times=order.times,
        time_name=order.name,
        time_column=order.column,
        notes=(*dependence.notes, note),
    )


def _with_copies(dependence: RowDependence, rows: Rows) -> RowDependence:
    """Group the copies, if there are any that a split in time does not keep together already."""
    groups, reason = find_copies(rows), "examples repeat another, exactly or nearly"
    with_shots = find_repeated_shots(rows, groups)
    if with_shots is not None:
        groups, reason = with_shots, "photos look like further shots of another"
    if groups is None:
        return dependence
    times = dependence.times
    if times and not (_groups_span_time(groups, times) and trains_every_class(times, groups, rows)):
        return dependence
    note = Notice(
        "copies_kept_together",
        "Split with copies kept together, since {count:,} {reason}. dataset.group=null splits at "
        "random.",
        reason=reason,
        count=len(groups) - len(np.unique(groups)),
    )
    return replace(dependence, groups=groups, notes=(*dependence.notes, note))
