"""Build the folder aside, check its own predict.py against the run, and only then write it."""

import filecmp
import json
import runpy
import shutil
import tempfile
import warnings
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqbench.core.data import Target
from uqbench.core.forecast import SIZES
from uqbench.engine.text_stem import TextStem
from uqbench.serve.opened import OpenedRun
from uqbench.serve.predictions import predicted
from uqbench.serve.shipping.bundle import bundled_script
from uqbench.serve.shipping.graph import write_graph, write_text_encoder
from uqbench.serve.shipping.manifest import manifest_of
from uqbench.serve.shipping.probes import probes_for
from uqbench.serve.shipping.rows import require_no_rows
from uqbench.system.errors import UserError, import_extra
from uqbench.system.files import atomic_path, remove_leftovers
from uqbench.system.wording import abridged

_OF_TEXTS = ("encoder.onnx", "encoder.onnx.data", "encoder.npz", "tokenizer.json")
_WEIGHTS = ("model.onnx", "model.onnx.data", *_OF_TEXTS)
# In the order of writing. The manifest marks the folder as a shipment, so that an interrupted
# command can be repeated, and until the script is there nothing predicts.
_FILES = ("manifest.json", *_WEIGHTS, "predict.py")
_TRACED_ROWS = 5
# Of a column's typical size. float32 sums differ by their order, which densities magnify.
_TOLERANCE = 1e-3
_BORDERLINE = 0.01  # of the rows, whose class or flags that rounding may tip


class Shipped(NamedTuple):
    folder: Path
    checked: int
    gap: float
    warnings: list[str]
    replaced: Path | None  # where an earlier shipment went


def ship(run: OpenedRun, out: Path, with_rows: bool = False) -> Shipped:
    _require_place(out)
    import_extra("onnxruntime", "ship")
    model, method = run.model, run.record.method
    if run.source:
        raise UserError(
            "A wrapped object needs its own library, so it cannot be shipped. Save it with "
            "model.save, or wrap a table of its predictions and ship that."
        )
    if model.task.target and "reach" not in run.rules.thresholds:
        raise UserError(
            "A shipped model's intervals are conformal: repeat the run with dataset.cal=0.1."
        )
    if model.device.type != "cpu":
        raise UserError("A model is shipped from the CPU. Load it with device='cpu'.")
    if not with_rows:
        require_no_rows(model, run.record.title)
    probes = probes_for(run)
    read = run.reader.whole(probes)
    wanted = predicted(run, read).to_frame().drop(columns="input")
    with tempfile.TemporaryDirectory() as scratch, run.running():
        outputs = list(model.predict(read.values[:1]).arrays())
        Path(scratch, "predict.py").write_text(bundled_script(), encoding="utf-8")
        try:
            traced, text = read.values[:_TRACED_ROWS], None
            if isinstance(stem := model.stem, TextStem):
                text = write_text_encoder(Path(scratch), stem.encoder, run.record.fingerprints.data)
                traced = stem.embed(traced, model.device).vectors
            write_graph(Path(scratch, "model.onnx"), model, traced)
            weights = [file for name in _WEIGHTS if (file := Path(scratch, name)).exists()]
            manifest = manifest_of(run, outputs, list(wanted), text, weights)
            Path(scratch, "manifest.json").write_text(manifest + "\n", encoding="utf-8")
            found = _predictions(Path(scratch, "predict.py"), probes)
        except (UserError, OSError, MemoryError):
            raise
        except Exception as error:  # torch and onnxruntime have many for what they cannot express
            raise UserError(
                f"{method} cannot be shipped with these options, since it has no ONNX graph with a "
                f"free batch size ({_root_cause(error)}). Use uqbench.load, or another method."
            ) from error
        both = pd.concat([wanted[:1], wanted], ignore_index=True)
        gap = _checked_gap(both, found, method, model.task.target)
        replaced = _publish(Path(scratch), out)
    return Shipped(out, len(wanted), gap, list(run.threshold_warnings()), replaced)


def _require_place(out: Path) -> None:
    """Only an earlier shipment gives way."""
    try:
        is_ours = "uqbench" in json.loads((out / "manifest.json").read_text(encoding="utf-8"))
    except (OSError, ValueError, TypeError):
        is_ours = False
    taken = [path for path in (out, *(out / name for name in _FILES)) if path.is_file()]
    if taken and not is_ours:
        raise UserError(
            f"{taken[0]} exists, and is no part of a shipped model. Choose another folder."
        )


def _publish(built: Path, out: Path) -> Path | None:
    """An earlier shipment that differs is kept whole, since it may be edited or in use."""
    earlier, kept = [name for name in _FILES if (out / name).is_file()], None
    if filecmp.cmpfiles(built, out, earlier, shallow=False)[0] != earlier:
        (out / "replaced").mkdir(exist_ok=True)
        stamp = f"{datetime.now().astimezone():%Y-%m-%d-%H%M%S}-"
        kept = Path(tempfile.mkdtemp(prefix=stamp, dir=out / "replaced"))
        for name in earlier:
            shutil.copy2(out / name, kept)
    for name in _FILES:
        remove_leftovers(out / name)
    # All is copied first, and the files take their places in a moment, as the stack unwinds.
    with ExitStack() as replacing:
        for name in reversed(_FILES):
            if (built / name).exists():
                shutil.copy(built / name, replacing.enter_context(atomic_path(out / name)))
        for name in reversed(earlier):
            if name == "predict.py" or not (built / name).exists():
                (out / name).unlink()
    return kept


def _predictions(script: Path, probes: Any) -> pd.DataFrame:
    """Of the first probe alone, and then of all."""
    predict = runpy.run_path(str(script))["predict"]
    with warnings.catch_warnings(action="ignore"):
        return pd.DataFrame(predict(probes[:1]) + predict(probes))


def _checked_gap(
    wanted: pd.DataFrame, found: pd.DataFrame, method: str, target: Target | None
) -> float:
    gaps = {}
    for name, column in wanted.items():
        if column.dtype.kind == "f":
            ours, theirs = column.to_numpy(), found[name].to_numpy()
            size = _sizes(str(name), ours, target)
            with np.errstate(invalid="ignore"):
                gaps[name] = float(np.where(ours == theirs, 0, abs(ours - theirs) / size).max())
            agrees = gaps[name] <= _TOLERANCE
        else:
            agrees = (column != found[name]).mean() <= _BORDERLINE
        if not agrees:
            raise UserError(
                f"{method} cannot be shipped, since its ONNX graph gives another {name} than the "
                "run does. Use uqbench.load, or another method."
            )
    return max(gaps.values())


def _sizes(column: str, values: np.ndarray, target: Target | None) -> np.ndarray:
    """What is in the target's units counts against its spread, however far it lies from 0."""
    if target and column in ("mean", "median", "low", "high"):
        return np.maximum(abs(values - target.mean), target.deviation)
    unit = target.deviation if target and column.removeprefix("score_") in SIZES else 1
    return np.maximum(abs(values), max(np.median(abs(values)), unit))


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return abridged(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}", 200)
