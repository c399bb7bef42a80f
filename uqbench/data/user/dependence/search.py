"""The search for units, an order in time and copies, and what it means for the split."""

from dataclasses import dataclass, replace

import numpy as np

from uqbench.data.readers.tabular.times import Times
from uqbench.data.user.dependence.copies import FEW_REPEATS, find_copies
from uqbench.data.user.dependence.order import Order, can_be_split, find_order, find_row_order
from uqbench.data.user.dependence.rows import Column, Rows
from uqbench.data.user.dependence.units import Units, find_units
from uqbench.data.user.likeness import Variable, twins

_LEAST_ROWS = 20
_MANY_VISITS = 20  # rows of one unit
_FAR_APART = 0.05  # in time, as a share of the rows


@dataclass(frozen=True)
class RowDependence:
    """What ties rows together. It is empty for independent rows."""

    groups: np.ndarray | None = None  # [N]; no two splits share one
    times: Times | None = None  # later splits get later rows
    group_name: str = ""  # of the column or pattern; empty for copies
    time_name: str = ""
    id_column: Column | None = None  # which was found to name the groups, and is no input
    time_column: Column | None = None  # which was found to tell the time
    # Later rows may share the values of this column, or have new ones. The data cannot tell which.
    unsettled: Units | None = None
    notes: tuple[str, ...] = ()  # what was found, for the terminal

    @property
    def split_by(self) -> str:
        """How the rows are split, in words, or an empty text if at random."""
        parts = []
        if self.groups is not None:
            parts.append(
                f"by {self.group_name}" if self.group_name else "with copies kept together"
            )
        if self.times is not None:
            parts.append(f"in the order of {self.time_name}")
        return " and ".join(parts)

    def extended(self, size: int) -> "RowDependence":
        """Return it for more rows, each of which is a group by itself and has the last time."""

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(values, (0, size - len(values)), mode="edge")

        def with_new_groups(groups: np.ndarray) -> np.ndarray:
            return np.append(groups, groups.max() + 1 + np.arange(size - len(groups)))

        groups = None if self.groups is None else with_new_groups(self.groups)
        times, units = self.times, self.unsettled
        if times:
            times = times._replace(ranks=padded(times.ranks), values=padded(times.values))
        if units:
            units = replace(units, groups=with_new_groups(units.groups))
        return replace(self, groups=groups, times=times, unsettled=units)

    def other_way(self) -> "RowDependence":
        """Return the split for the other kind of later rows: of known units, or of new ones."""
        if self.unsettled is None:
            return self
        if self.unsettled.are_later_ones_new:
            return replace(self, groups=None, group_name="")
        return replace(self, groups=self.unsettled.groups, group_name=self.unsettled.column.name)


def find_dependence(
    rows: Rows, known: RowDependence, seeks_groups: bool = True, seeks_times: bool = True
) -> RowDependence:
    """Add what the rows show to the groups or times that the user has named."""
    if len(rows) < _LEAST_ROWS:
        return known
    seeks_groups = seeks_groups and known.groups is None
    seeks_times = seeks_times and known.times is None
    result = known
    units = find_units(rows) if seeks_groups else None
    order = find_order(rows, _groups_of(units, known)) if seeks_times else None
    if units and not (order and _are_periods(units, order)):
        if order and np.median(units.column.counts) > _MANY_VISITS:
            # These are followed through time, as shops are, so later rows will mostly be theirs.
            units = replace(units, are_later_ones_new=False)
        result = _with_units(result, units)
        if units.are_later_ones_new and units.column.is_gap.mean() > FEW_REPEATS:
            result = replace(result, groups=_with_near_copies(units, rows))
    if order:
        result = _with_order(result, order)
    if seeks_groups and result.groups is None and not (order and result.unsettled):
        result = _with_copies(result, rows)
    if seeks_times and result.times is None and (order := find_row_order(rows, result.groups)):
        result = _with_order(result, order)
    return result


def _groups_of(units: Units | None, known: RowDependence) -> np.ndarray | None:
    return units.groups if units and units.are_later_ones_new else known.groups


def _are_periods(units: Units, order: Order) -> bool:
    """Whether the units are stretches of time, as days are, which the order keeps apart already."""
    return units.column is order.column or not _span_time(units.groups, order.times)


def _span_time(groups: np.ndarray, times: Times) -> bool:
    ranks, (first, second) = Variable(times.ranks, False).ranks(), twins(groups)
    return bool(abs(ranks[first] - ranks[second]).mean() > _FAR_APART)


def _with_units(dependence: RowDependence, units: Units) -> RowDependence:
    name, (on_new, on_known) = units.column.name, units.probe.figures(units.column.is_input)
    both = (
        f"A quick forest has {on_new} on rows with a new {name}, and {on_known} on further rows "
        "of a known one."
    )
    if not units.are_later_ones_new:
        note = (
            f"The figures hold for rows whose {name} occurs in these data. {both} "
            f"dataset.group={name} tests on new ones."
        )
        return replace(dependence, unsettled=units, notes=(*dependence.notes, note))
    note = f"Split by {name}, since its rows depend on one another. {both}"
    return replace(
        dependence,
        groups=units.groups,
        group_name=name,
        id_column=units.column if units.is_id else None,
        unsettled=units,
        notes=(*dependence.notes, f"{note} dataset.group=null splits at random."),
    )


def _with_near_copies(units: Units, rows: Rows) -> np.ndarray:
    """Give each row without an id the unit of its near-copies, or else a group with them."""
    others = [column for column in rows.columns if column is not units.column]
    if (copies := find_copies(replace(rows, columns=others))) is None:
        return units.groups
    has_id, unit_of = ~units.column.is_gap, units.groups.max() + 1 + np.arange(len(rows))
    unit_of[copies[has_id]] = units.groups[has_id]
    return np.where(has_id, units.groups, unit_of[copies])


def _with_order(dependence: RowDependence, order: Order) -> RowDependence:
    note = (
        f"Split in the order of {order.name}, since the data move with it. dataset.time=null "
        "splits at random."
    )
    return replace(
        dependence,
        times=order.times,
        time_name=order.name,
        time_column=order.column,
        notes=(*dependence.notes, note),
    )


def _with_copies(dependence: RowDependence, rows: Rows) -> RowDependence:
    if (groups := find_copies(rows)) is None:
        return dependence
    times = dependence.times
    if times and not (_span_time(groups, times) and can_be_split(times, groups, rows)):
        return dependence
    note = (
        f"Split with copies kept together, since {len(groups) - len(np.unique(groups)):,} examples "
        "repeat another, exactly or nearly. dataset.group=null splits at random."
    )
    return replace(dependence, groups=groups, notes=(*dependence.notes, note))


Dependence = RowDependence
