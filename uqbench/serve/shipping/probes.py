"""Raw inputs that are made up from what a run knows of its data, to check a shipped model on."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from uqbench.core.data import Preprocessing
from uqbench.core.histograms import Histogram
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.input_reader import Reader
from uqbench.runtime.layout import Layout
from uqbench.runtime.predicted import Predicted
from uqbench.serve.model import Model

Probes = list[dict[str, object]] | np.ndarray

_N_ROWS = 300
_N_IMAGES = 24  # or series
_GAP_SHARE = 0.05
_WORDS = (
    "The a of to my is not what how when please good bad order card time 42 don't Über café 東京 ?"
)
_BLOCK = 4  # pixels of one shade, since a network makes little of pure noise


def make_probes(model: Model) -> Probes:
    """Return the same made-up inputs each time: dicts for a model of a table, or else an array."""
    reader, rng = model.reader, np.random.default_rng(0)
    if reader.layout:
        return _rows(model, reader.layout, rng)
    if reader.white:
        return _images(reader.shape, rng)
    return _arrays(reader, model.module.preprocessing, rng)


def _rows(model: Model, layout: Layout, rng: Generator) -> list[dict[str, object]]:
    grouping = model.thresholds.grouping
    group_columns = grouping.layout.columns if grouping else []
    encoders = {encoder.name: encoder for encoder in (*group_columns, *layout.columns)}
    histograms = {histogram.name: histogram for histogram in model.profile.histograms}
    columns: dict[str, Sequence[object]] = {}
    for name, encoder in encoders.items():
        if isinstance(encoder, Categories):
            columns[name] = _categories(encoder, histograms.get(name), rng)
        else:
            columns[name] = _numbers(encoder, histograms.get(name), rng)
    if layout.text:
        words = [*_WORDS.split(), *model.task.class_names]
        lengths = rng.integers(1, 40, _N_ROWS)
        columns[layout.text] = [" ".join(rng.choice(words, length)) for length in lengths]
    if layout.predicted:
        columns.update(_predictions(layout.predicted, rng))
    if dates := layout.dates:  # from the training period, and from as long again after it
        times = rng.uniform(dates.first, 2 * dates.last - dates.first, _N_ROWS)
        columns[dates.name] = list(map(dates.text, times.tolist()))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _categories(encoder: Categories, histogram: Histogram | None, rng: Generator) -> list[str]:
    """Draw categories about as often as training had them, and now and then an unknown one."""
    keys = [*encoder.keys, "none of its categories"]
    weights = np.ones(len(keys))
    if histogram:
        weights = np.add(histogram.counts, 0.01 * histogram.size / len(keys))
    return [keys[index] for index in rng.choice(len(keys), _N_ROWS, p=weights / weights.sum())]


def _numbers(encoder: Numbers, histogram: Histogram | None, rng: Generator) -> list[float | None]:
    """Draw numbers between the training quantiles, or else from a Gaussian, with some gaps."""
    values = rng.normal(encoder.mean, encoder.deviation, _N_ROWS)
    if histogram and histogram.edges:
        levels = np.linspace(0, 1, len(histogram.edges))
        values = np.interp(rng.random(_N_ROWS), levels, histogram.edges)
    return [None if rng.random() < _GAP_SHARE else value for value in values.tolist()]


def _predictions(predicted: Predicted, rng: Generator) -> dict[str, list[float]]:
    """Draw the columns of another model's probabilities, or of its predicted number."""
    values = rng.dirichlet(np.ones(len(predicted.names)), _N_ROWS)
    if predicted.scaling:
        mean, deviation = predicted.scaling
        values = mean + deviation * rng.normal(size=(_N_ROWS, 1))
    columns = zip(predicted.names, values.T, strict=True)
    return {name: column.tolist() for name, column in columns if name}


def _images(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    _, height, width = shape
    noise = rng.integers(256, size=(_N_IMAGES, *shape), dtype=np.uint8)
    return noise[:, :, np.arange(height) // _BLOCK][:, :, :, np.arange(width) // _BLOCK]


def _arrays(reader: Reader, preprocessing: Preprocessing, rng: Generator) -> np.ndarray:
    """Draw Gaussian vectors, series or images with each channel's training mean and spread."""
    n_sides = len(reader.shape) - 1
    by_channel = (-1,) + (1,) * n_sides
    noise = rng.standard_normal((_N_IMAGES if n_sides else _N_ROWS, *reader.shape))
    offset = np.reshape(preprocessing.offset, by_channel)
    values = offset + np.reshape(preprocessing.scale, by_channel) * noise
    if reader.reading.get("is_time_first"):
        values = values.swapaxes(1, 2)
    return values.astype(np.float32)
