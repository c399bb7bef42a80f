"""The quantities by which inputs are compared with the training ones, in the user's own terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from uqbench.core.data import Data, Modality
from uqbench.core.tallies import Facet, Tally
from uqbench.core.texts import numbers_of
from uqbench.system.wording import counted

_SAMPLE_VALUES, _SAMPLE_ROWS = 4_000_000, (2000, 50_000)
_ROWS_AT_ONCE = 8192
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
    found = facets(sample, data.modality, reading)
    return {
        "tallies": [asdict(Tally.of(facet, ranges.get(facet.name))) for facet in found],
        "label_is_text": data.label_is_text,
    }


def tallies_in(profile: Mapping[str, Any]) -> list[Tally]:
    return [Tally(**stored) for stored in profile.get("tallies", ())]


def facets(inputs: np.ndarray, modality: Modality, reading: dict[str, Any]) -> Iterator[Facet]:
    """Of inputs as a split holds them."""
    if "table" in reading:
        from uqbench.data.readers.tabular.columns import Layout  # pandas takes a while to import

        yield from Layout.restore(reading["table"]).decode(inputs)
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
