"""manifest.json: all that predict.py needs beside the graph. Users' text goes nowhere else."""

import math
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from uqbench.core.levels import LEVELS
from uqbench.engine.batches import prediction_batch_size
from uqbench.runtime.layout import Layout
from uqbench.runtime.reader import BYTE_WHITE
from uqbench.runtime.script import ENDLESS
from uqbench.serve.opened import OpenedRun

FORMAT = 2
_MOST_AT_ONCE = 256  # the graph does not work in chunks, as a sampling predictor does


def manifest_of(run: OpenedRun, outputs: list[str], columns: list[str]) -> dict[str, Any]:
    task, reading, record = run.model.task, run.model.preprocessing.reading, run.record
    salt = record.fingerprints.data
    table = Layout.restore(reading["table"]).hashed(salt) if "table" in reading else None
    return _finite(
        {
            "format": FORMAT,
            "uqbench": version("uqbench"),
            "run": record.model_dump(include={"method", "dataset", "config_id", "seed", "metrics"}),
            "input_shape": task.input_shape,
            "modality": task.modality,
            "is_time_first": reading.get("is_time_first", False),
            "is_dim": reading.get("is_dim", False),
            "white": reading.get("white", BYTE_WHITE) if task.modality == "image" else None,
            "table": table and table.as_plain_data(),
            "batch_size": min(prediction_batch_size(task.input_shape), _MOST_AT_ONCE),
            "outputs": outputs,
            "columns": columns,
            "class_names": task.class_names,
            "levels": LEVELS if "quantiles" in outputs else None,
            **asdict(run.rules),
        }
    )


def _finite(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _finite(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return list(map(_finite, node))
    return math.copysign(ENDLESS, node) if isinstance(node, float) and math.isinf(node) else node
