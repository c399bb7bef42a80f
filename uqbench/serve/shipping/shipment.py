"""Shipping: build the folder aside, check its own predict.py against the run, then publish it."""

import filecmp
import json
import runpy
import shutil
import tempfile
import warnings
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from uqbench.core.data import Target
from uqbench.core.forecast import SCALE_NAMES
from uqbench.core.levels import LEVELS
from uqbench.engine.batches import prediction_batch_size
from uqbench.engine.text_stem import TextStem
from uqbench.methods.sklearn import Pickled
from uqbench.runtime.manifest import (
    MANIFEST_FILE,
    Manifest,
    StoredColumnStatistics,
    TfIdfSettings,
    TransformerSettings,
    checksum,
)
from uqbench.serve.model import Model
from uqbench.serve.shipping.graph import write_graph, write_text_encoder
from uqbench.serve.shipping.probes import Probes, make_probes
from uqbench.serve.shipping.training_rows import require_no_rows
from uqbench.serve.shipping.vendoring import PACKAGE, SCRIPT, copy_code
from uqbench.system.errors import UserError, import_extra
from uqbench.system.files import atomic_path, remove_leftovers
from uqbench.system.notice import Notice
from uqbench.system.wording import abridged

_WEIGHTS = (
    "model.onnx",
    "model.onnx.data",
    "encoder.onnx",
    "encoder.onnx.data",
    "encoder.npz",
    "tokenizer.json",
)
_TRACED_ROWS = 5
# The graph cannot split a batch as a sampling predictor does, so many classes get small batches.
_MIN_BATCH_SIZE, _OUTPUTS_PER_BATCH = 256, 3000
# Relative to a column's typical size. float32 sums differ by their order, which densities magnify.
_TOLERANCE = 1e-3
_MAX_FLIPPED_SHARE = 0.01  # of the rows, whose class or flags that rounding may tip


class Shipped(NamedTuple):
    """What `ship` wrote, and how closely it agrees with the run."""

    folder: Path
    size: int  # in bytes
    n_probes: int
    max_error: float  # the largest relative difference from the run on those probes
    warnings: list[Notice]
    replaced: Path | None  # where an earlier shipment went
    packages: list[str]  # that its script needs


def ship(model: Model, out: Path, with_rows: bool = False) -> Shipped:
    """Write a run's model to the folder `out`, if it gives the run's answers on made-up inputs."""
    _require_no_foreign_files(out)
    import_extra("onnxruntime", "ship")
    _require_shippable(model, with_rows)
    model = replace(model, labelled=None)  # so that no reason names a training image
    method = model.record.method
    probes = make_probes(model)
    inputs = model.reader.read_all(probes)
    expected = model.predict_inputs(inputs).to_frame().drop(columns="input")
    with tempfile.TemporaryDirectory() as scratch, model.running():
        built = Path(scratch)
        copy_code(built)
        outputs = list(model.module.predict(inputs.values[:1]).arrays())
        try:
            _write_model(built, model, inputs.values[:_TRACED_ROWS], outputs, list(expected))
            actual = _predict_one_then_all(built / SCRIPT, probes)
        except (UserError, OSError, MemoryError):
            raise
        except Exception as error:  # torch and onnxruntime have many for what they cannot express
            raise UserError(
                f"{method} cannot be shipped with these options, since it has no ONNX graph with a "
                f"free batch size ({_root_cause(error)}). Use uqbench.load, or another method."
            ) from error
        one_then_all = pd.concat([expected[:1], expected], ignore_index=True)
        max_error = _require_agreement(one_then_all, actual, method, model.task.target)
        size = sum((built / name).stat().st_size for name in _shipped_files(built))
        replaced = _publish(built, out)
    packages = ["numpy", "onnxruntime"]
    if model.reader.takes_images:
        packages.append("pillow")
    if (out / "tokenizer.json").exists():
        packages.append("tokenizers")
    return Shipped(out, size, len(expected), max_error, model.notices, replaced, packages)


def _require_shippable(model: Model, with_rows: bool) -> None:
    if model.wrapped:
        raise UserError(
            "A wrapped object needs its own library, so it cannot be shipped. Save it with "
            "model.save, or wrap a table of its predictions and ship that."
        )
    if any(isinstance(module, Pickled) for module in model.module.modules()):
        raise UserError(
            f"{model.record.title} cannot be shipped, since it holds an estimator that needs its "
            "own library. Serve it with uqbench.load and trust_code=True, or ship a built-in "
            "method such as boosting."
        )
    if model.task.target and model.thresholds.intervals is None:
        raise UserError(
            "A shipped model's intervals are conformal: repeat the run with dataset.cal=0.1."
        )
    if model.module.device.type != "cpu":
        raise UserError("A model is shipped from the CPU. Load it with device='cpu'.")
    if not with_rows:
        require_no_rows(model.module, model.record.title)


def _write_model(
    folder: Path, model: Model, examples: np.ndarray, outputs: list[str], columns: list[str]
) -> None:
    """Write the graph, any encoder of text, and the manifest. The graph is traced on `examples`."""
    module, reader, record = model.module, model.reader, model.record
    salt = record.fingerprints.data
    tfidf: TfIdfSettings | None = None
    transformer: TransformerSettings | None = None
    if isinstance(module.stem, TextStem):
        tfidf, transformer = write_text_encoder(folder, module.stem.encoder, salt)
        examples = module.stem.embed(examples, module.device).vectors
    write_graph(folder / "model.onnx", module, examples)

    reading = reader.reading.copy()
    if reader.layout:
        reading["table"] = reader.layout.hashed(salt).as_plain_data()
    thresholds = model.thresholds
    if thresholds.grouping:
        thresholds = replace(thresholds, grouping=thresholds.grouping.hashed(salt))
    statistics = model.answerer.profile
    n_classes = model.task.n_classes
    max_batch_size = _MIN_BATCH_SIZE
    if n_classes:
        max_batch_size = max(_OUTPUTS_PER_BATCH // n_classes, _MIN_BATCH_SIZE)
    manifest = Manifest(
        uqbench=version("uqbench"),
        run=record.model_dump(include={"method", "dataset", "config_id", "seed", "metrics"}),
        checksums={name: checksum(folder / name) for name in _WEIGHTS if (folder / name).exists()},
        modality=reader.modality,
        input_shape=list(reader.shape),
        reading=reading,
        tfidf=tfidf,
        transformer=transformer,
        batch_size=min(prediction_batch_size(reader.shape), max_batch_size),
        outputs=outputs,
        levels=list(LEVELS) if "quantiles" in outputs else None,
        columns=columns,
        class_names=list(model.task.class_names),
        usual=cast(StoredColumnStatistics, asdict(statistics)) if statistics else None,
        thresholds=thresholds.to_dict(),
        ood_score=model.declared.ood_score,
        error_score=model.declared.error_score,
    )
    manifest.save(folder)


def _predict_one_then_all(script: Path, probes: Probes) -> pd.DataFrame:
    """Run predict.py on the first probe alone and then on all, to try two batch sizes."""
    predict = runpy.run_path(str(script))["predict"]
    with warnings.catch_warnings(action="ignore"):
        return pd.DataFrame(predict(probes[:1]) + predict(probes))


def _require_agreement(
    expected: pd.DataFrame, actual: pd.DataFrame, method: str, target: Target | None
) -> float:
    """Refuse answers that differ from the run's, and return the largest relative error."""
    errors = []
    for name, column in expected.items():
        if column.dtype.kind == "f":
            error = _relative_error(str(name), column.to_numpy(), actual[name].to_numpy(), target)
            errors.append(error)
            agrees = error <= _TOLERANCE
        else:
            agrees = (column != actual[name]).mean() <= _MAX_FLIPPED_SHARE
        if not agrees:
            raise UserError(
                f"{method} cannot be shipped, since its ONNX graph gives another {name} than the "
                "run does. Use uqbench.load, or another method."
            )
    return max(errors)


def _relative_error(
    column: str, expected: np.ndarray, actual: np.ndarray, target: Target | None
) -> float:
    """Return a column's largest error, relative to the size of its values.

    An error in the target's units counts against the target's spread, however far it lies from 0.
    """
    if target and column in ("mean", "median", "low", "high"):
        scale = np.maximum(abs(expected - target.mean), target.deviation)
    else:
        unit = target.deviation if target and column.removeprefix("score_") in SCALE_NAMES else 1
        scale = np.maximum(abs(expected), max(np.median(abs(expected)), unit))
    with np.errstate(invalid="ignore"):  # equal infinities have no difference
        return float(np.where(expected == actual, 0, abs(expected - actual) / scale).max())


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return abridged(f"{type(error).__name__}: {first_line}", 200)


def _shipped_files(folder: Path) -> list[str]:
    """List those of a shipment's files that the folder has, in the order of publishing.

    The manifest comes first and marks the folder as a shipment, so that an interrupted command can
    be repeated. The script comes last, and until it is there nothing predicts.
    """
    modules = sorted(str(file.relative_to(folder)) for file in folder.glob(f"{PACKAGE}/**/*.py"))
    names = [MANIFEST_FILE, *_WEIGHTS, *modules, SCRIPT]
    return [name for name in names if (folder / name).is_file()]


def _require_no_foreign_files(out: Path) -> None:
    """Refuse to overwrite anything but an earlier shipment."""
    try:
        is_shipment = "uqbench" in json.loads((out / MANIFEST_FILE).read_text(encoding="utf-8"))
    except (OSError, ValueError, TypeError):
        is_shipment = False
    in_the_way = [out] if out.is_file() else [out / name for name in _shipped_files(out)]
    if in_the_way and not is_shipment:
        raise UserError(
            f"{in_the_way[0]} exists, and is no part of a shipped model. Choose another folder."
        )


def _publish(built: Path, out: Path) -> Path | None:
    """Copy a built shipment to `out`, and return the folder that keeps an earlier one, if any."""
    names, earlier = _shipped_files(built), _shipped_files(out)
    unchanged, _, _ = filecmp.cmpfiles(built, out, earlier, shallow=False)
    backup = None if unchanged == earlier else _back_up(out, earlier)
    for name in {*_WEIGHTS, *names}:
        remove_leftovers(out / name)
    # All is copied first, and the files take their places in a moment, as the stack unwinds.
    with ExitStack() as replacing:
        for name in reversed(names):
            shutil.copy(built / name, replacing.enter_context(atomic_path(out / name)))
        for name in reversed(earlier):
            if name == SCRIPT or name not in names:
                (out / name).unlink()
    return backup


def _back_up(out: Path, names: list[str]) -> Path:
    """Copy an earlier shipment whole into replaced/, since it may have been edited or be in use."""
    (out / "replaced").mkdir(exist_ok=True)
    stamp = f"{datetime.now().astimezone():%Y-%m-%d-%H%M%S}-"
    backup = Path(tempfile.mkdtemp(prefix=stamp, dir=out / "replaced"))
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(out / name, backup / name)
    return backup
