"""A model of format 1 has no unfamiliarity. It gains what its folder knows: each input's range."""

import numpy as np
import torch

from uqbench.core.histograms import Histogram
from uqbench.engine.saved_model import SavedModel
from uqbench.maths.precision import place
from uqbench.metrics.flag import DOUBTS
from uqbench.posthoc.unfamiliarity import RANGE_PARTS, Bounds
from uqbench.results.record import Finished
from uqbench.runtime.columns import Categories
from uqbench.runtime.layout import Layout

_FAR_DEVIATIONS = 10  # which at most 1% of any column lies beyond, by Chebyshev's inequality


def add_bounds(model: SavedModel, record: Finished, histograms: list[Histogram]) -> None:
    """An input is flagged if it lies further outside the training range than that is wide."""
    if model.task.modality != "vector" or (bounds := _bounds(model, record, histograms)) is None:
        return
    model.unfamiliarity, limits = place(bounds, model.device), dict(model.thresholds or {})
    if record.ood_score in DOUBTS:
        limits.pop("ood", None)
    model.thresholds = limits | {"unfamiliar": max(limits.get("unfamiliar", 0), RANGE_PARTS)}


def _bounds(model: SavedModel, record: Finished, histograms: list[Histogram]) -> Bounds | None:
    (width,), counts = model.task.input_shape, {}
    if not histograms:  # release 951dc97 stored none
        if not record.options["dataset"].get("standardise"):
            return None
        high = torch.full((width,), _FAR_DEVIATIONS / 3)
        return Bounds().set(-high, high, {})
    ends = np.tile([[0.0], [1.0]], width)
    if table := model.preprocessing.reading.get("table"):
        layout = Layout.restore(table)
        for column, span, histogram in zip(layout.columns, layout.spans, histograms, strict=True):
            if not isinstance(column, Categories):
                edges = np.take(histogram.edges or [0], [0, -1])
                ends[:, span[0]] = (edges - column.mean) / column.deviation
            elif not column.pools_rare:
                counts[span] = torch.tensor(histogram.counts)
    elif len(histograms) == width:
        ends = np.array([np.take(histogram.edges or [0], [0, -1]) for histogram in histograms]).T
    else:
        return None
    low, high = model.scaling(torch.tensor(ends, dtype=torch.float32)).cpu()
    return Bounds().set(low, high, counts)
