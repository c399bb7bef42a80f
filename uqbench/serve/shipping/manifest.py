"""manifest.json: all that predict.py needs beside the graph. Users' text goes nowhere else."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from uqbench.core.levels import LEVELS
from uqbench.engine.batches import prediction_batch_size
from uqbench.runtime.script import ENDLESS
from uqbench.runtime.shipment import checksum_of
from uqbench.serve.opened import OpenedRun

FORMAT = 3
# The graph does not work in chunks, as a sampling predictor does.
_USUAL_BATCH, _OUTPUTS_AT_ONCE = 256, 3000
_IN_JSON = {"Infinity": ENDLESS, "-Infinity": -ENDLESS, "NaN": None}


def manifest_of(
    run: OpenedRun,
    outputs: list[str],
    columns: list[str],
    text: dict[str, Any] | None,
    files: list[Path],
) -> str:
    """Return the manifest as JSON. It is valid only beside these `files` of weights."""
    reader, record = run.reader, run.record
    most = max(_OUTPUTS_AT_ONCE // (run.model.task.n_classes or _OUTPUTS_AT_ONCE), _USUAL_BATCH)
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "uqbench": version("uqbench"),
        "run": record.model_dump(include={"method", "dataset", "config_id", "seed", "metrics"}),
        "checksums": {file.name: checksum_of(file) for file in files},
        "input_shape": reader.shape,
        "modality": reader.modality,
        "is_time_first": reader.reading.get("is_time_first", False),
        "is_dim": reader.reading.get("is_dim", False),
        "white": reader.white,
        "table": reader.layout and reader.layout.hashed(record.fingerprints.data).as_plain_data(),
        "text": text,
        "batch_size": min(prediction_batch_size(reader.shape), most),
        "outputs": outputs,
        "columns": columns,
        "class_names": run.model.task.class_names,
        "levels": LEVELS if "quantiles" in outputs else None,
        "usual": run.answerer.usual and asdict(run.answerer.usual),
        **asdict(run.rules),
    }
    if grouping := run.answerer.grouping:
        manifest["thresholds"]["by"] = grouping.hashed(record.fingerprints.data).as_plain_data()
    return json.dumps(json.loads(json.dumps(manifest), parse_constant=_IN_JSON.get), indent=1)
