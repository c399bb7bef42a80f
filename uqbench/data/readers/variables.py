"""The variables by which inputs are compared with the training ones, and the training profile.

A table's variables are its columns, in the user's own units. Those of a vector are its numbers, and
those of an image or a series are the mean and the spread of each channel.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.core.histograms import Histogram, Variable
from uqbench.core.profile import Profile
from uqbench.core.texts import numeric_part
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.input_reader import Reader
from uqbench.runtime.layout import Layout
from uqbench.runtime.table import Table

# Histograms count a sample of about so many values, from at least and at most so many rows.
_SAMPLE_VALUES = 4_000_000
_FEWEST_SAMPLE_ROWS = 2000
_MOST_SAMPLE_ROWS = 50_000
_ROWS_AT_ONCE = 8192
_VALUES_AT_ONCE = 2**22  # of images or series
_MANY_GROUPS = 30
_MOST_RELATED_COLUMNS = 100
_SHRINKAGE = 0.02  # of each variance, added to the covariance's diagonal
_RARE_CATEGORY = 5  # rows
_NEGLIGIBLE = 1e-3  # of a column's standard deviation
_MOST_NUMBERS = 4096  # of a vector; more are compared by their mean and spread


def fit_profile(data: Data) -> Profile:
    """Summarise the training inputs, by the counts of a sample and the range of them all."""
    train = data.splits["train"]
    reader = Reader(data.modality, data.task.input_shape, data.preprocessing.reading)
    sample = _sample(train)
    ranges = _ranges(train, reader) if data.modality in ("vector", "text") else {}
    histograms = [
        Histogram.of(variable, ranges.get(variable.name))
        for variable in split_variables(sample, reader)
    ]
    # Training rows chose the categories, so they show too many rare ones, and no new one.
    held_out = _held_out_rows(data) if any(map(_has_rare_keys, histograms)) else None
    if held_out is not None:
        for index, variable in enumerate(split_variables(held_out, reader)):
            if _has_rare_keys(histograms[index]):
                histograms[index] = Histogram.of(variable)

    profile = Profile(tuple(histograms), data.label_is_text, _group_size(train.groups))
    if reader.layout and 0 < len(reader.layout.numeric_indices) <= _MOST_RELATED_COLUMNS:
        centre, residuals = _fit_gaussian(reader.layout, numeric_part(sample.inputs))
        profile = replace(profile, centre=centre.tolist(), residuals=residuals.round(5).tolist())
    return profile


def _sample(train: Split) -> Split:
    """Return the same random rows each time, fewer the wider they are."""
    values_per_row = max(numeric_part(train.inputs)[0].size, 1)
    size = int(np.clip(_SAMPLE_VALUES // values_per_row, _FEWEST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS))
    if len(train) <= size:
        return train
    rows = np.random.default_rng(0).choice(len(train), size, replace=False)
    return train.take(np.sort(rows))


def _ranges(split: Split, reader: Reader) -> dict[str, tuple[float, float]]:
    """Return the least and the greatest value of each numeric variable, by its name."""
    ranges: dict[str, tuple[float, float]] = {}
    for start in range(0, len(split), _ROWS_AT_ONCE):
        chunk = split.take(slice(start, start + _ROWS_AT_ONCE))
        for name, values, keys in split_variables(chunk, reader):
            if keys is not None:
                continue
            known = values[~np.isnan(values)]
            if len(known):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = min(low, float(known.min())), max(high, float(known.max()))
    return ranges


def _group_size(groups: np.ndarray | None) -> float:
    """Return the size of the average row's group, or 1 if there are only a few groups.

    `drift` counts this many rows as one. With few groups it takes the rows to be independent, so it
    reports a file of a few new patients or days as drift.
    """
    if groups is None:
        return 1.0
    _, sizes = np.unique(groups, return_counts=True)
    return float(sizes @ sizes / sizes.sum()) if len(sizes) >= _MANY_GROUPS else 1.0


def _fit_gaussian(layout: Layout, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a Gaussian to the numeric columns' asinh, and return `Profile.centre` and `.residuals`.

    With the precision matrix P, the standardised residual of z_k given the others is
    (P z)_k / sqrt(P_kk).
    """
    numeric_inputs = [layout.spans[index][0] for index in layout.numeric_indices]
    values = np.arcsinh(inputs[:, numeric_inputs].astype(float))
    covariance = np.atleast_2d(np.cov(values.T, bias=True))
    variances = np.where(np.ptp(values, axis=0), covariance.diagonal(), 1)
    precision = np.linalg.inv(covariance + np.diag(_SHRINKAGE * variances))
    return values.mean(axis=0), precision / np.sqrt(precision.diagonal())


def _has_rare_keys(histogram: Histogram) -> bool:
    """Say whether a variable has rare categories, or so many that some were pooled."""
    if histogram.keys is None:
        return False
    *kept, others = histogram.counts
    return min(kept) < _RARE_CATEGORY or others > 0


def _held_out_rows(data: Data) -> Split | None:
    """Return rows that are like the training ones but were not trained on, if there are any."""
    names = ["val", "cal"] if data.has_own_test else ["val", "cal", "test"]
    splits = [data.splits.get(name) for name in names if name not in data.out_of_fold]
    parts = [split.take(slice(_MOST_SAMPLE_ROWS)) for split in splits if split]
    return reduce(Split.followed_by, parts) if parts else None


def split_variables(split: Split, reader: Reader) -> Iterator[Variable]:
    """Yield the variables of a split's examples."""
    return variables(split.inputs, split.raw, reader)


def variables(
    inputs: np.ndarray, table: Table | None, reader: Reader, as_in_format_2: bool = False
) -> Iterator[Variable]:
    """Yield the variables of inputs and their raw columns, as a split holds them."""
    if reader.layout:
        yield from _table_variables(reader.layout, inputs, table, as_in_format_2)
    elif reader.modality != "vector":
        yield from _channel_variables(inputs)
    elif inputs.shape[1] > _MOST_NUMBERS:
        yield from _channel_variables(inputs[:, None])
    else:
        for index, column in enumerate(inputs.T):
            yield Variable(f"input {index}", column.astype(float))


def _channel_variables(inputs: np.ndarray) -> Iterator[Variable]:
    n_rows, n_channels, *sides = inputs.shape
    means, spreads = np.empty((2, n_channels, n_rows))
    step = max(_VALUES_AT_ONCE // math.prod(inputs.shape[1:]), 1)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        values = inputs[rows].reshape(-1, n_channels, math.prod(sides))
        means[:, rows] = values.mean(axis=2, dtype=np.float64).T
        spreads[:, rows] = values.std(axis=2, dtype=np.float32).T
    for channel in range(n_channels):
        yield Variable(f"mean of channel {channel}", means[channel])
        yield Variable(f"spread of channel {channel}", spreads[channel])


def _table_variables(
    layout: Layout, inputs: np.ndarray, table: Table | None, as_in_format_2: bool
) -> Iterator[Variable]:
    """Yield each column's raw numbers or encoded categories, and then the length of any text."""
    rounded = _rounded_as_in_format_2 if as_in_format_2 else _rounded
    for column, block in layout.blocks(numeric_part(inputs)):
        if isinstance(column, Categories):
            yield Variable(column.name, *column.decode(block))
        else:
            assert table is not None  # which only the built-in sets of texts lack
            is_gap = block[:, 1:].any(axis=1)  # which includes the far values
            values = np.where(is_gap, np.nan, table.numbers[column.name])
            yield Variable(column.name, rounded(values, column))
    if layout.text is not None:
        lengths = np.array(list(map(len, inputs["text"])), float)
        yield Variable(f"the length of {layout.text}", lengths)


def _rounded(values: np.ndarray, column: Numbers) -> np.ndarray:
    """Round to float32 where that loses nothing, so that 0.1 is one value in either precision."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32).astype(float)
    return np.where(abs(single - values) < _NEGLIGIBLE * column.deviation, single, values)


def _rounded_as_in_format_2(values: np.ndarray, column: Numbers) -> np.ndarray:
    """Encode and decode the values, as format 2 did, so that they tie with its stored edges."""
    encoded = ((values - column.mean) / column.deviation).astype(np.float32)
    decoded = encoded.astype(float) * column.deviation + column.mean
    return decoded.round(5 - math.floor(math.log10(column.deviation)))
