"""The quantities by which inputs are compared with the training ones, in the user's own terms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import reduce
from typing import Any

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.core.histograms import Histogram, Variable
from uqbench.core.texts import numbers_of
from uqbench.runtime.columns import Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.reader import Reader
from uqbench.runtime.reasons import Usual, numbers_in
from uqbench.system.wording import counted

_SAMPLE_VALUES, _SAMPLE_ROWS = 4_000_000, (2000, 50_000)
_ROWS_AT_ONCE = 8192
_MANY_GROUPS = 30
_MOST_RELATED, _SHRINKAGE = 100, 0.02
_RARE = 5  # rows of a category
_NEGLIGIBLE = 1e-3  # of a column's deviation
_MOST_NUMBERS = 4096  # of a vector; more are compared by their mean and spread


def profile_of(data: Data) -> dict[str, Any]:
    """Counts over a sample of the training inputs, with the range of them all."""
    train = sample = data.splits["train"]
    reader = Reader(data.modality, data.task.input_shape, data.preprocessing.reading)
    size = int(np.clip(_SAMPLE_VALUES // max(numbers_of(train.inputs)[0].size, 1), *_SAMPLE_ROWS))
    if len(train) > size:
        rows = np.random.default_rng(0).choice(len(train), size, replace=False)
        sample = train.take(np.sort(rows))
    ranges: dict[str, tuple[float, float]] = {}
    for start in range(0, len(train) if data.modality in ("vector", "text") else 0, _ROWS_AT_ONCE):
        part = train.take(np.arange(start, min(start + _ROWS_AT_ONCE, len(train))))
        for name, values, keys in split_variables(part, reader):
            if keys is None and len(known := values[~np.isnan(values)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = min(low, float(known.min())), max(high, float(known.max()))
    histograms = [
        Histogram.of(variable, ranges.get(variable.name))
        for variable in split_variables(sample, reader)
    ]
    # Training rows chose the categories, so they show too many rare ones, and no new one.
    if any(map(_has_rare_keys, histograms)) and (unseen := _held_out_rows(data)):
        pairs = zip(histograms, split_variables(unseen, reader), strict=True)
        histograms = [
            Histogram.of(variable) if _has_rare_keys(trained) else trained
            for trained, variable in pairs
        ]
    groups = data.splits["train"].groups
    sizes = np.ones(1) if groups is None else np.unique(groups, return_counts=True)[1]
    return {
        "tallies": list(map(asdict, histograms)),
        "label_is_text": data.label_is_text,
        "group_size": float(sizes @ sizes / sizes.sum()) if len(sizes) >= _MANY_GROUPS else 1.0,
        **(_relations(reader.layout, numbers_of(sample.inputs)) if reader.layout else {}),
    }


def _relations(layout: Layout, inputs: np.ndarray) -> dict[str, Any]:
    """A Gaussian of the numbers' asinh, which tells how far each is from what the others imply."""
    if not 0 < len(layout.numbers) <= _MOST_RELATED:
        return {}
    values = np.arcsinh(inputs[:, [layout.spans[k][0] for k in layout.numbers]].astype(float))
    covariance = np.atleast_2d(np.cov(values.T, bias=True))
    variances = np.where(np.ptp(values, axis=0), covariance.diagonal(), 1)
    precision = np.linalg.inv(covariance + np.diag(_SHRINKAGE * variances))
    residuals = precision / np.sqrt(precision.diagonal())
    return {"centre": values.mean(axis=0).tolist(), "residuals": residuals.round(5).tolist()}


def usual_of(layout: Layout, histograms: Sequence[Histogram], profile: dict[str, Any]) -> Usual:
    of_columns = histograms[: len(layout.columns)]
    return Usual(
        [each.edges and [each.edges[0], each.edges[-1]] for each in of_columns],
        [[n / each.size for n in each.counts[0 if each.keys else -1 :]] for each in of_columns],
        profile.get("centre"),
        profile.get("residuals"),
    )


def _has_rare_keys(histogram: Histogram) -> bool:
    """Or so many that some were pooled."""
    return histogram.keys is not None and (
        min(histogram.counts[:-1]) < _RARE or histogram.counts[-1] > 0
    )


def with_margin_for_rare_keys(histogram: Histogram) -> Histogram:
    """Allow for the luck that chose a column's categories, since new rows will not share it.

    The categories that were kept are those that happened to be frequent, so later rows fall outside
    them more often. As in Good and Turing's estimate, the excess is about the number of rows whose
    category would have been left out without them.
    """
    if not histogram.keys:
        return histogram
    *counts, others = histogram.counts
    fewest_kept = min(counts) if others else 0
    return replace(histogram, margin=sum(count for count in counts if count <= fewest_kept + 1))


def _held_out_rows(data: Data) -> Split | None:
    names = ["val", "cal"] if data.has_own_test else ["val", "cal", "test"]
    splits = [data.splits.get(name) for name in names if name not in data.out_of_fold]
    parts = [split.take(np.arange(min(len(split), _SAMPLE_ROWS[1]))) for split in splits if split]
    return reduce(Split.followed_by, parts) if parts else None


def split_variables(split: Split, reader: Reader) -> Iterator[Variable]:
    return variables(split.inputs, split.raw, reader)


def variables(
    inputs: np.ndarray, raw: RawColumns | None, reader: Reader, as_in_format_2: bool = False
) -> Iterator[Variable]:
    """Yield the variables of inputs and raw columns as a split holds them."""
    if reader.layout:
        assert raw is not None
        yield from _columns(reader.layout, inputs, raw, as_in_format_2)
    elif reader.modality == "vector" and inputs.shape[1] <= _MOST_NUMBERS:
        for k, column in enumerate(inputs.T):
            yield Variable(f"input {k}", column.astype(float))
    else:
        channels = inputs[:, None] if reader.modality == "vector" else inputs
        for k in range(channels.shape[1]):
            values = channels[:, k].reshape(len(inputs), -1)
            yield Variable(f"mean of channel {k}", values.mean(axis=1, dtype=np.float64))
            yield Variable(
                f"spread of channel {k}", values.std(axis=1, dtype=np.float32).astype(float)
            )


def _columns(
    layout: Layout, inputs: np.ndarray, raw: RawColumns, as_in_format_2: bool
) -> Iterator[Variable]:
    encoded = numbers_of(inputs)
    for column, span in zip(layout.columns, layout.spans, strict=True):
        block = encoded[:, slice(*span)]
        if isinstance(column, Numbers):
            rounded = _rounded_as_in_format_2 if as_in_format_2 else _rounded
            yield Variable(column.name, rounded(numbers_in(column, block, raw), column))
        else:
            places = np.where(block.any(axis=1), block.argmax(axis=1), len(column.keys))
            others = "rare or new" if column.pools_rare else "new"
            yield Variable(column.name, places, [*(key or "empty" for key in column.keys), others])
    if layout.text is not None:
        yield Variable(
            f"the length of {layout.text}", np.array(list(map(len, inputs["text"])), float)
        )


def _rounded(values: np.ndarray, column: Numbers) -> np.ndarray:
    """Round to float32 where that loses nothing, so that 0.1 is one value in either precision."""
    with np.errstate(over="ignore"):
        short = values.astype(np.float32).astype(float)
    return np.where(abs(short - values) < _NEGLIGIBLE * column.deviation, short, values)


def _rounded_as_in_format_2(values: np.ndarray, column: Numbers) -> np.ndarray:
    """Its histograms counted numbers that had been encoded, and ties with those must still tie."""
    encoded = ((values - column.mean) / column.deviation).astype(np.float32)
    decoded = encoded.astype(float) * column.deviation + column.mean
    return decoded.round(5 - math.floor(math.log10(column.deviation)))


def describe_far_values(
    histograms: Sequence[Histogram], found: Sequence[Variable], names: Sequence[Any] | np.ndarray
) -> list[str]:
    """A note on the values that lie far outside their training range, if there are any."""
    cases = []
    for histogram, variable in zip(histograms, found, strict=False):
        low, high = histogram.far_limits
        if histogram.edges and (is_far := (variable.values < low) | (variable.values > high)).any():
            first = int(is_far.argmax())
            cases.append(
                f"{histogram.name} is {variable.values[first]:,.6g} in input {names[first]}"
                f", where training had {histogram.edges[0]:,.6g} to {histogram.edges[-1]:,.6g} "
                f"({counted(int(is_far.sum()), 'such input')})"
            )
    if not cases:
        return []
    rest = f", and so on in {counted(len(cases) - 3, 'more column')}" if len(cases) > 3 else ""
    return [
        f"Some values lie far outside the training range: {'; '.join(cases[:3])}{rest}. Check "
        "their units, since the predictions there rest on no example."
    ]
