"""The search on arrays, with the groups and times that the user may have given beside them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from uqbench.data.readers.tabular.time_order import Times
from uqbench.data.user.dependence.rows import Rows, SearchColumn
from uqbench.data.user.dependence.search import RowDependence, find_dependence
from uqbench.data.user.dependence.signals import has_colour_histogram, to_colours, to_signals
from uqbench.system.errors import UserError

_MAX_COLUMNS = 200  # longer vectors are embeddings or pixels, none of which is an id or a time


def dependence_in_arrays(
    inputs: np.ndarray,
    labels: np.ndarray,
    arrays: Mapping[str, np.ndarray],
    seeks_groups: bool = True,
    seeks_times: bool = True,
) -> RowDependence:
    """Take `groups` and `times` from `arrays` if they are there, and search for the rest."""
    declared = RowDependence()
    if "groups" in arrays:
        declared = replace(declared, groups=_codes(arrays["groups"], "groups"), group_name="groups")
    if "times" in arrays:
        declared = replace(declared, times=_as_times(arrays["times"]), time_name="times")
    if not (seeks_groups or seeks_times):
        return declared
    return find_dependence(_as_rows(inputs, labels), declared, seeks_groups, seeks_times)


def _as_rows(inputs: np.ndarray, labels: np.ndarray) -> Rows:
    if inputs.ndim > 2:
        return Rows(labels, signals=to_signals(inputs), colours=_colours(inputs))
    if inputs.shape[1] > _MAX_COLUMNS:
        return Rows(labels, signals=to_signals(inputs[:, None]))  # as series of one channel
    columns = [
        SearchColumn.from_numbers(f"column {index}", values)
        for index, values in enumerate(inputs.T)
    ]
    return Rows(labels, columns)


def _colours(inputs: np.ndarray) -> np.ndarray | None:
    """Return the colour histograms of photos, whatever the range of their values."""
    if not has_colour_histogram(inputs.shape[1:]):
        return None
    black, white = float(inputs.min()), float(inputs.max())
    scale = 255 / (white - black or 1)
    as_bytes = (((image - black) * scale).round().astype(np.uint8) for image in inputs)
    return np.stack([to_colours(image) for image in as_bytes])


def _codes(values: np.ndarray, name: str) -> np.ndarray:
    """Return each example's index among the sorted distinct values of the array `name`."""
    if values.ndim != 1 or (values != values).any():  # NaN and NaT differ from themselves
        raise UserError(f"The array {name} needs one value for each example, and no gap.")
    if values.dtype == object:
        values = values.astype(str)
    return np.unique(values, return_inverse=True)[1]


def _as_times(values: np.ndarray) -> Times:
    if values.dtype.kind not in "iufM":
        raise UserError(f"The array times must hold numbers or datetime64, not {values.dtype}.")
    ranks = _codes(values, "times")
    if values.dtype.kind == "M":
        return Times(ranks, values.astype("datetime64[s]").astype(float), form="%Y-%m-%d")
    return Times(ranks, values.astype(float), form=None)
