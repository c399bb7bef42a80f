"""A table's columns as the search for dependent rows takes them."""

from contextlib import suppress

from uqbench.data.readers.tabular.times import Times, holds_times, loose_readings, readings
from uqbench.data.user.dependence import rows
from uqbench.data.user.table_columns import Column
from uqbench.data.user.table_names import suggests
from uqbench.runtime.cells import Cells
from uqbench.system.errors import UserError


def searched_column(column: Column) -> rows.Column:
    """Describe a typed column. One whose type the user has given stays a plain input."""
    cells, dates = column.cells, list[Times]()
    # Without an age beside them, evenly spread births look just like the dates of a record.
    is_free = not (column.is_declared or suggests(cells.name, "birth"))
    if is_free and not column.is_numeric:
        with suppress(UserError):
            dates = readings(cells, None) if holds_times(cells) else []
        dates = dates or loose_readings(cells)
    return rows.Column(
        cells.name, column.variable, column.is_gap, not column.reason, is_free, dates
    )


def untyped_column(cells: Cells, is_input: bool) -> rows.Column:
    """Describe a column that nothing else reads, and whose cells therefore need not be sound."""
    reason = "" if is_input else "it is not used"
    if cells.looks_numeric():
        with suppress(UserError):
            return searched_column(
                Column(cells, cells.numbers(cells.shown_mark, ""), reason=reason)
            )
    return searched_column(Column(cells, cells.categories(keep_case=False), reason=reason))
