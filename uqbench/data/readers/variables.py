"""The quantities by which inputs are compared with the training ones, in the user's own terms."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from uqbench.core.data import Data
from uqbench.core.histograms import Histogram, Variable
from uqbench.core.texts import numbers_of
from uqbench.runtime.layout import Layout
from uqbench.runtime.reader import Reader
from uqbench.runtime.reasons import Usual
from uqbench.system.wording import counted

_SAMPLE_VALUES, _SAMPLE_ROWS = 4_000_000, (2000, 50_000)
_ROWS_AT_ONCE = 8192
_MANY_GROUPS = 30
_MOST_RELATED, _SHRINKAGE = 100, 0.02
_RARE = 5  # rows of a category
_MOST_NUMBERS = 4096  # of a vector; more are compared by their mean and spread


def profile_of(data: Data) -> dict[str, Any]:
    """Counts over a sample of the training inputs, with the range of them all."""
    inputs = data.splits["train"].inputs
    reader = Reader(data.modality, data.task.input_shape, data.preprocessing.reading)
    size = int(np.clip(_SAMPLE_VALUES // max(numbers_of(inputs)[0].size, 1), *_SAMPLE_ROWS))
    sample = inputs
    if len(inputs) > size:
        sample = inputs[np.sort(np.random.default_rng(0).choice(len(inputs), size, replace=False))]
    ranges: dict[str, tuple[float, float]] = {}
    for start in range(0, len(inputs) if data.modality in ("vector", "text") else 0, _ROWS_AT_ONCE):
        for name, values, keys in variables(inputs[start : start + _ROWS_AT_ONCE], reader):
            if keys is None and len(known := values[~np.isnan(values)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = min(low, float(known.min())), max(high, float(known.max()))
    histograms = [
        Histogram.of(variable, ranges.get(variable.name)) for variable in variables(sample, reader)
    ]
    # Training rows chose the categories, so they show too many rare ones, and no new one.
    if any(map(_has_rare_keys, histograms)) and len(unseen := _held_out_inputs(data)):
        pairs = zip(histograms, variables(unseen, reader), strict=True)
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
        **(_relations(reader.layout, numbers_of(sample)) if reader.layout else {}),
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


def with_rare_pooled(before: Histogram, now: Histogram) -> tuple[Histogram, Histogram]:
    """The categories that were rare join the last one, which holds the new ones."""
    if not (before.keys and _has_rare_keys(before)):
        return before, now
    kept = [k for k, count in enumerate(before.counts[:-1]) if count >= 2 * _RARE]
    keys = [*(before.keys[k] for k in kept), "rare or new"]

    def pooled(histogram: Histogram) -> Histogram:
        counts = [histogram.counts[k] for k in kept]
        return Histogram(histogram.name, [*counts, histogram.size - sum(counts)], keys)

    return pooled(before), pooled(now)


def _held_out_inputs(data: Data) -> np.ndarray:
    names = ["val", "cal", *["test"] * (not data.has_own_test)]
    names = [name for name in names if name in data.splits and name not in data.out_of_fold]
    inputs = [data.splits[name].inputs[: _SAMPLE_ROWS[1]] for name in names]
    return np.concatenate([data.splits["train"].inputs[:0], *inputs])


def variables(inputs: np.ndarray, reader: Reader) -> Iterator[Variable]:
    """Of inputs as a split holds them."""
    if reader.layout:
        yield from _columns(reader.layout, inputs)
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


def _columns(layout: Layout, inputs: np.ndarray) -> Iterator[Variable]:
    yield from map(Variable._make, layout.decoded(numbers_of(inputs)))
    if layout.text is not None:
        yield Variable(
            f"the length of {layout.text}", np.array(list(map(len, inputs["text"])), float)
        )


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
