"""Raw inputs that are made up from what a run knows of its data, to check a shipped model on."""

from typing import Any

import numpy as np

from uqbench.core.histograms import Histogram
from uqbench.runtime.columns import Categories, Numbers
from uqbench.serve.opened import OpenedRun

Probes = list[dict[str, object]] | np.ndarray

_ROWS, _IMAGES = 300, 24
_GAP_SHARE = 0.05
_WORDS = (
    "The a of to my is not what how when please good bad order card time 42 don't Über café 東京 ?"
)
_BLOCK = 4  # pixels of one shade, since a network makes little of pure noise


def make_probes(run: OpenedRun) -> Probes:
    """Dicts for a table, and else an array."""
    reader, preprocessing, random = run.reader, run.model.preprocessing, np.random.default_rng(0)
    if reader.layout:
        histograms = {histogram.name: histogram for histogram in run.histograms}
        grouped = run.answerer.grouping.layout.columns if run.answerer.grouping else []
        columns = {
            column.name: _cells(column, histograms.get(column.name), random)
            for column in {each.name: each for each in (*grouped, *reader.layout.columns)}.values()
        }
        if text := reader.layout.text:
            words = [*_WORDS.split(), *run.model.task.class_names]
            columns[text] = [
                " ".join(random.choice(words, n)) for n in random.integers(1, 40, _ROWS)
            ]
        if given := reader.layout.predicted:
            values = random.dirichlet(np.ones(len(given.names)), _ROWS)
            values = (
                given.scaling[0] + given.scaling[1] * random.normal(size=(_ROWS, 1))
                if given.scaling
                else values
            )
            columns |= {n: v.tolist() for n, v in zip(given.names, values.T, strict=True) if n}
        if dates := reader.layout.dates:
            times = random.uniform(dates.first, 2 * dates.last - dates.first, _ROWS)
            columns[dates.name] = list(map(dates.text, times.tolist()))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    channels, *sides = reader.shape
    if reader.white:
        coarse = random.integers(256, size=(_IMAGES, channels, *sides), dtype=np.uint8)
        rows, columns_of = (np.arange(side) // _BLOCK for side in sides)
        return coarse[:, :, rows][:, :, :, columns_of]
    offset, scale = (
        np.reshape(per_channel, (-1, *[1] * len(sides)))
        for per_channel in (preprocessing.offset, preprocessing.scale)
    )
    values = offset + scale * random.standard_normal((_IMAGES if sides else _ROWS, *reader.shape))
    is_time_first = reader.reading.get("is_time_first")
    return (values.swapaxes(1, 2) if is_time_first else values).astype(np.float32)


def _cells(
    column: Numbers | Categories, histogram: Histogram | None, random: np.random.Generator
) -> list[Any]:
    if isinstance(column, Categories):
        keys = [*column.keys, "none of its categories"]
        weights = (
            np.add(histogram.counts, 0.01 * histogram.size / len(keys))
            if histogram
            else np.ones(len(keys))
        )
        return [keys[k] for k in random.choice(len(keys), _ROWS, p=weights / weights.sum())]
    values = random.normal(column.mean, column.deviation, _ROWS)
    if histogram and histogram.edges:
        values = np.interp(
            random.random(_ROWS), np.linspace(0, 1, len(histogram.edges)), histogram.edges
        )
    return [None if random.random() < _GAP_SHARE else value for value in values.tolist()]
