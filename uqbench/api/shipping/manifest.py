"""manifest.json: all that predict.py needs beside the graph. Users' text goes nowhere else."""

import math
import sys
from importlib.metadata import version
from typing import Any

from uqbench.api.opened import OpenedRun
from uqbench.api.predictions import set_member
from uqbench.core.levels import LEVELS
from uqbench.core.tallies import Tally
from uqbench.data.readers.facets import tallies_in
from uqbench.data.readers.pixels import BYTE_WHITE
from uqbench.data.readers.tabular.cells import NO_NUMBER
from uqbench.data.readers.tabular.columns import Categories, Layout, Numbers
from uqbench.data.readers.tabular.spelling import folded, number
from uqbench.engine.batches import prediction_batch_size
from uqbench.metrics.distributions import interpolation

FORMAT = 1
_MOST_AT_ONCE = 256  # the graph does not work in chunks, as a sampling predictor does


def manifest_of(run: OpenedRun, outputs: list[str], columns: list[str]) -> dict[str, Any]:
    task, reading, record = run.model.task, run.model.preprocessing.reading, run.record
    is_image = task.modality == "image"
    layouts = [[1, 0]] if reading.get("is_time_first") else []
    layouts += [[1, 2, 0]] if is_image else []
    if len(task.input_shape) > 1 and task.input_shape[0] == 1:
        layouts.append(list(range(1, len(task.input_shape))))  # without its only channel
    return _finite(
        {
            "format": FORMAT,
            "uqbench": version("uqbench"),
            "run": record.model_dump(include={"method", "dataset", "config_id", "seed", "metrics"}),
            "input_shape": task.input_shape,
            "other_layouts": layouts,
            "white": reading.get("white", BYTE_WHITE) if is_image else None,
            "table": _table(run) if "table" in reading else None,
            "batch_size": min(prediction_batch_size(task.input_shape), _MOST_AT_ONCE),
            "outputs": outputs,
            "columns": columns,
            "class_names": task.class_names,
            "set_members": list(map(set_member, task.class_names)),
            "band": _band(run) if "quantiles" in outputs else None,
            **run.declared._asdict(),
            "thresholds": run.thresholds | _past_ties(run.thresholds),
        }
    )


def _past_ties(thresholds: dict[str, Any]) -> dict[str, float]:
    """Trees give many inputs a threshold's very score, which another rounding must not flag."""
    flags = {name: thresholds[name] for name in ("ood", "defer") if name in thresholds}
    return {name: own + 1e-6 * abs(own) for name, own in flags.items() if math.isfinite(own)}


def _band(run: OpenedRun) -> list[list[float]]:
    """The weights of the quantiles in each end of the interval, before its correction."""
    alpha = run.thresholds["alpha"]
    return [interpolation(LEVELS, level).tolist() for level in (alpha / 2, 1 - alpha / 2)]


def _table(run: OpenedRun) -> dict[str, Any]:
    layout, columns, start = Layout.restore(run.model.preprocessing.reading["table"]), [], 0
    tallies = {tally.name: tally for tally in tallies_in(run.profile)}
    for column in layout.columns:
        columns.append(
            {"name": column.name, "start": start} | _rule(column, tallies.get(column.name))
        )
        start += len(column.input_names)
    width, label_place = layout.places or (0, None)
    return {
        "columns": columns,
        "missing": ["", *map(folded, layout.missing)],
        "no_number": sorted(NO_NUMBER),
        "missing_numbers": [
            v
            for text in layout.missing
            if (v := number(text, ".")) is not None and math.isfinite(v)
        ],
        "keep_case": layout.keep_case,
        "delimiter": layout.delimiter,
        "decimal": layout.decimal,
        "header": list(map(str, range(width))),  # empty if files bring their own
        "label_place": label_place,
    }


def _rule(column: Numbers | Categories, tally: Tally | None) -> dict[str, Any]:
    if isinstance(column, Categories):
        places = {key: place for place, key in enumerate(column.keys)}
        return {"places": places, "rare": len(places) if column.pools_rare else None}
    low, high = (-math.inf if column.low is None else column.low), column.high
    return {
        **{
            name: getattr(column, name)
            for name in ("fill", "mean", "deviation", "marks_gaps", "unit")
        },
        "read": [low, math.inf if high is None else high],  # beyond, a value counts as a gap
        "usual": tally.far_limits if tally else [-math.inf, math.inf],
    }


def _finite(node: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(node, dict):
        return {key: _finite(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return list(map(_finite, node))
    is_infinite = isinstance(node, float) and math.isinf(node)
    return math.copysign(sys.float_info.max, node) if is_infinite else node
