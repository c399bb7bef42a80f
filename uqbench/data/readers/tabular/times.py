"""A column of dates or numbers as an order of the rows."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from uqbench.data.readers.tabular.cells import Cells
from uqbench.data.readers.tabular.spelling import Mark
from uqbench.system.errors import UserError

_ISO = "Write them as in 2024-12-31."


def time_ranks(cells: Cells, mark: Mark | None) -> np.ndarray:
    """Each row's place among the distinct times. Dates that allow two orders are refused."""
    where = f"{cells.sheet.source}, column {cells.name}"
    codes, texts = cells.categories(keep_case=True)
    _refuse_gaps(cells, codes == texts.index(""))
    if cells.looks_numeric():
        values = cells.numbers(mark or cells.shown_mark, "Correct it.")
        _refuse_gaps(cells, np.isnan(values))
        return np.unique(values, return_inverse=True)[1]

    texts, codes = texts[1:], codes - 1  # the empty text sorts first
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each day that comes first
        guesses = [guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)]
    # A date that starts with its year goes on with its month.
    forms = ["ISO8601", *(form for form in guesses if form and not form.startswith("%Y"))]
    forms += [form for form in guesses[:1] if form]
    readings = [pd.to_datetime(texts, format=form, errors="coerce", utc=True) for form in forms]
    orders = [pd.factorize(times, sort=True)[0] for times in readings if not times.hasnans]
    if not orders:
        best = min(readings, key=lambda times: times.isna().sum())
        raise UserError(
            f"{where}: {texts[best.isna().argmax()]!r} cannot be read as a date. {_ISO}"
        )
    if any((order != orders[0]).any() for order in orders):
        raise UserError(f"{where}: its dates may start with the day or with the month. {_ISO}")
    return orders[0][codes]


def _refuse_gaps(cells: Cells, is_empty: np.ndarray) -> None:
    if is_empty.any():
        raise UserError(
            f"{cells.sheet.source}, row {cells.sheet.cells.index[is_empty][0]}: the time column "
            f"{cells.name} is empty. Give every row a time."
        )
