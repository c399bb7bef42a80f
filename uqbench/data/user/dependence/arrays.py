"""Arrays as the search takes them, with the groups and times that the user may have given."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from uqbench.data.readers.tabular.times import Times
from uqbench.data.user.dependence.rows import Column, Rows
from uqbench.data.user.dependence.search import RowDependence, find_dependence
from uqbench.data.user.dependence.signals import signals_of
from uqbench.system.errors import UserError

_MOST_COLUMNS = 200  # longer vectors are embeddings or pixels, none of which is an id or a time


def dependence_in_arrays(
    inputs: np.ndarray,
    labels: np.ndarray,
    arrays: Mapping[str, np.ndarray],
    seeks_groups: bool = True,
    seeks_times: bool = True,
) -> RowDependence:
    """Take the arrays `groups` and `times` where there are any, and search for the rest."""
    known = RowDependence()
    if "groups" in arrays:
        known = replace(known, groups=_ranks(arrays["groups"], "groups"), group_name="groups")
    if "times" in arrays:
        known = replace(known, times=_times(arrays["times"]), time_name="times")
    if not (seeks_groups or seeks_times):
        return known
    return find_dependence(_rows_of(inputs, labels), known, seeks_groups, seeks_times)


def _rows_of(inputs: np.ndarray, labels: np.ndarray) -> Rows:
    if inputs.ndim > 2:
        return Rows(labels, signals=signals_of(inputs))
    if inputs.shape[1] > _MOST_COLUMNS:
        return Rows(labels, signals=signals_of(inputs[:, None]))
    columns = [Column.of_numbers(f"column {k}", values) for k, values in enumerate(inputs.T)]
    return Rows(labels, columns)


def _ranks(values: np.ndarray, name: str) -> np.ndarray:
    if values.ndim != 1 or (values != values).any():
        raise UserError(f"The array {name} needs one value for each example, and no gap.")
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[
        1
    ]


def _times(values: np.ndarray) -> Times:
    if values.dtype.kind not in "iufM":
        raise UserError(f"The array times must hold numbers or datetime64, not {values.dtype}.")
    ranks = _ranks(values, "times")
    if values.dtype.kind == "M":
        return Times(ranks, values.astype("datetime64[s]").astype(float), form="%Y-%m-%d")
    return Times(ranks, values.astype(float), form=None)
