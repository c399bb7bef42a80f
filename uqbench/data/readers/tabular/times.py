"""A column of dates or numbers as an order of the rows."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from uqbench.runtime.cells import Cells
from uqbench.runtime.spelling import Mark
from uqbench.system.errors import UserError

_ISO = "Write them as in 2024-12-31."
_SHORT_YEARS = ["%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y"]  # which pandas does not guess


def time_ranks(cells: Cells, mark: Mark | None) -> np.ndarray:
    """Each row's place among the distinct times. Dates that allow two orders are refused."""
    where, orders = f"{cells.sheet.source}, column {cells.name}", time_orders(cells, mark)
    if any((order != orders[0]).any() for order in orders):
        raise UserError(f"{where}: its dates may start with the day or with the month. {_ISO}")
    problem = f"the time column {cells.name} is empty. Give every row a time."
    cells.sheet.refuse(cells.sheet.rows[orders[0] < 0], problem)
    return orders[0]


def time_orders(cells: Cells, mark: Mark | None) -> list[np.ndarray]:
    """The same for each way to read the times, with -1 where there is none."""
    if cells.looks_numeric():
        return [pd.factorize(cells.numbers(mark or cells.shown_mark, "Correct it."), sort=True)[0]]
    codes, (_, *texts) = cells.categories(keep_case=True)  # the empty text sorts first
    if not texts:
        return [codes - 1]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each day that comes first
        guesses = [guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)]
    # A date that starts with its year goes on with its month.
    forms = ["ISO8601", *(form for form in guesses if form and not form.startswith("%Y"))]
    forms += [form for form in guesses[:1] if form]
    forms += _SHORT_YEARS * (not any(guesses))
    readings = [pd.to_datetime(texts, format=form, errors="coerce", utc=True) for form in forms]
    orders = [pd.factorize(times, sort=True)[0] for times in readings if not times.hasnans]
    if not orders:
        best = min(readings, key=lambda times: times.isna().sum())
        raise UserError(
            f"{cells.sheet.source}, column {cells.name}: {texts[best.isna().argmax()]!r} cannot be "
            f"read as a date. {_ISO}"
        )
    return [np.append(-1, order)[codes] for order in orders]
