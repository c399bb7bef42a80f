"""The quantities by which inputs are compared with the training ones, in the user's own terms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from uqbench.core.data import Data, Modality
from uqbench.core.tallies import Facet, Tally
from uqbench.core.texts import numbers_of
from uqbench.runtime.layout import Layout, Numbers
from uqbench.system.wording import counted

_SAMPLE_VALUES, _SAMPLE_ROWS = 4_000_000, (2000, 50_000)
_ROWS_AT_ONCE = 8192
_DIGITS = 5  # of a deviation; beyond them, float32 shows
_MANY_GROUPS = 30
_RARE = 5  # rows of a category
_MOST_NUMBERS = 4096  # of a vector; more are compared by their mean and spread


def profile_of(data: Data) -> dict[str, Any]:
    """Counts over a sample of the training inputs, with the range of them all."""
    inputs, reading = data.splits["train"].inputs, data.preprocessing.reading
    size = int(np.clip(_SAMPLE_VALUES // max(numbers_of(inputs)[0].size, 1), *_SAMPLE_ROWS))
    sample = inputs
    if len(inputs) > size:
        sample = inputs[np.sort(np.random.default_rng(0).choice(len(inputs), size, replace=False))]
    ranges: dict[str, tuple[float, float]] = {}
    for start in range(0, len(inputs) if data.modality in ("vector", "text") else 0, _ROWS_AT_ONCE):
        for name, values, keys in facets(inputs[start : start + _ROWS_AT_ONCE], "vector", reading):
            if keys is None and len(known := values[~np.isnan(values)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = min(low, float(known.min())), max(high, float(known.max()))
    tallies = [
        Tally.of(own, ranges.get(own.name)) for own in facets(sample, data.modality, reading)
    ]
    # Training rows chose the categories, so they show too many rare ones, and no new one.
    if any(map(_has_rare_keys, tallies)) and len(unseen := _held_out_inputs(data)):
        pairs = zip(tallies, facets(unseen, data.modality, reading), strict=True)
        tallies = [Tally.of(facet) if _has_rare_keys(own) else own for own, facet in pairs]
    groups = data.splits["train"].groups
    sizes = np.ones(1) if groups is None else np.unique(groups, return_counts=True)[1]
    return {
        "tallies": list(map(asdict, tallies)),
        "label_is_text": data.label_is_text,
        "group_size": float(sizes @ sizes / sizes.sum()) if len(sizes) >= _MANY_GROUPS else 1.0,
    }


def _has_rare_keys(tally: Tally) -> bool:
    """Or so many that some were pooled."""
    return tally.keys is not None and (min(tally.counts[:-1]) < _RARE or tally.counts[-1] > 0)


def with_rare_pooled(before: Tally, now: Tally) -> tuple[Tally, Tally]:
    """The categories that were rare join the last one, which holds the new ones."""
    if not (before.keys and _has_rare_keys(before)):
        return before, now
    kept = [k for k, count in enumerate(before.counts[:-1]) if count >= 2 * _RARE]
    keys = [*(before.keys[k] for k in kept), "rare or new"]

    def pooled(tally: Tally) -> Tally:
        counts = [tally.counts[k] for k in kept]
        return Tally(tally.name, [*counts, tally.size - sum(counts)], keys)

    return pooled(before), pooled(now)


def _held_out_inputs(data: Data) -> np.ndarray:
    names = ["val", "cal", *["test"] * (not data.has_own_test)]
    inputs = [data.splits[name].inputs[: _SAMPLE_ROWS[1]] for name in names if name in data.splits]
    return np.concatenate(inputs)


def tallies_in(profile: Mapping[str, Any]) -> list[Tally]:
    return [Tally(**stored) for stored in profile.get("tallies", ())]


def facets(inputs: np.ndarray, modality: Modality, reading: dict[str, Any]) -> Iterator[Facet]:
    """Of inputs as a split holds them."""
    if "table" in reading:
        yield from _columns(Layout.restore(reading["table"]), inputs)
    elif modality == "vector" and inputs.shape[1] <= _MOST_NUMBERS:
        yield from (Facet(f"input {k}", own.astype(float)) for k, own in enumerate(inputs.T))
    else:
        channels = inputs[:, None] if modality == "vector" else inputs
        for k in range(channels.shape[1]):
            values = channels[:, k].reshape(len(inputs), -1)
            yield Facet(f"mean of channel {k}", values.mean(axis=1, dtype=np.float64))
            yield Facet(
                f"spread of channel {k}", values.std(axis=1, dtype=np.float32).astype(float)
            )


def _columns(layout: Layout, inputs: np.ndarray) -> Iterator[Facet]:
    for column, span in zip(layout.columns, layout.spans, strict=True):
        encoded = numbers_of(inputs)[:, slice(*span)]
        if isinstance(column, Numbers):
            values = encoded[:, 0].astype(np.float64) * column.deviation + column.mean
            values = values.round(_DIGITS - math.floor(math.log10(column.deviation)))
            yield Facet(column.name, np.where(encoded[:, 1:].any(axis=1), np.nan, values))
        else:
            rest = "rare or new" if column.pools_rare else "new"
            places = np.where(encoded.any(axis=1), encoded.argmax(axis=1), len(column.keys))
            yield Facet(column.name, places, [*(key or "empty" for key in column.keys), rest])
    if layout.text is not None:
        yield Facet(f"the length of {layout.text}", np.array(list(map(len, inputs["text"])), float))


def describe_far_values(
    tallies: Sequence[Tally], found: Sequence[Facet], names: Sequence[Any] | np.ndarray
) -> list[str]:
    """A note on the values that lie far outside their training range, if there are any."""
    cases = []
    for tally, facet in zip(tallies, found, strict=False):
        low, high = tally.far_limits
        if tally.edges and (is_far := (facet.values < low) | (facet.values > high)).any():
            first = int(is_far.argmax())
            cases.append(
                f"{tally.name} is {facet.values[first]:,.6g} in input {names[first]}"
                f", where training had {tally.edges[0]:,.6g} to {tally.edges[-1]:,.6g} "
                f"({counted(int(is_far.sum()), 'such input')})"
            )
    if not cases:
        return []
    rest = f", and so on in {counted(len(cases) - 3, 'more column')}" if len(cases) > 3 else ""
    return [
        f"Some values lie far outside the training range: {'; '.join(cases[:3])}{rest}. Check "
        "their units, since the predictions there rest on no example."
    ]
