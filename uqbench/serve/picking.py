"""What a fitted model would learn most from, among a pool of unlabelled inputs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uqbench.backbones.frozen import Frozen
from uqbench.core.data import Data, Preprocessing, Split
from uqbench.engine.batches import Batches, Scaling
from uqbench.engine.cache import FolderCache
from uqbench.engine.image_features import image_features
from uqbench.engine.image_stem import ImageStem
from uqbench.engine.picking import herd, uncertainty_of
from uqbench.engine.points import has_embedding, recording_points
from uqbench.results.store import Store
from uqbench.runtime.model_inputs import Inputs, prediction_columns
from uqbench.serve.model import InputWarning, Model
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.sharing import sharing

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Picks:
    """The inputs to label next, in the order of picking."""

    columns: dict[str, np.ndarray]  # `input`, any kept ones, and `suggested` if there is a model
    pool: Mapping[str, np.ndarray]  # the same columns for every input
    warnings: list[Notice]

    @classmethod
    def of(
        cls,
        pool: Mapping[str, np.ndarray],
        rows: np.ndarray,
        count: int,
        notes: Sequence[Notice | str],
    ) -> "Picks":
        """Take these rows of the pool's columns, and say why if they are fewer than `count`."""
        size, notices = len(pool["input"]), list(dict.fromkeys(map(Notice.of, notes)))
        if not len(rows):
            raise UserError(
                "Nothing is left to pick: every input of the pool is one that the run has a label "
                "for, or a copy of one."
            )
        if len(rows) < count:
            text = "The pool has only {size:counted input}, so all are picked."
            if len(rows) < size:
                text = (
                    "Picked only {picked:,} of the pool's {size:counted input}. The others are "
                    "labelled already, copies, or unreadable."
                )
            notices.append(Notice("small_pool", text, size=size, picked=len(rows)))
        return cls({name: column[rows] for name, column in pool.items()}, pool, notices)

    def to_frame(self) -> "pd.DataFrame":
        """Return the columns, and give the warnings to whoever called the public function."""
        import pandas as pd

        for notice in self.warnings:
            warnings.warn(InputWarning(notice), stacklevel=3)
        return pd.DataFrame(self.columns)


def require_count(count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise UserError(f"The count to pick is {count!r}. It should be a whole number from 1 on.")


def unreadable_notices(names: np.ndarray, errors: np.ndarray) -> list[Notice]:
    """Return a warning about the inputs that have an error, or refuse a pool of nothing else."""
    rows = np.flatnonzero(errors != "")
    if not len(rows):
        return []
    first = f"{names[rows[0]]}: {errors[rows[0]]}"
    if len(rows) == len(names):
        raise UserError(f"No input of the pool can be read. The first is {first}")
    text = "Left out {count:counted input} that cannot be read."
    quoting = " The first is {first}"
    return [Notice("unreadable_inputs", text, quoting=quoting, count=len(rows), first=first)]


def pick_next(model: Model, pool: object, count: int, keep: Sequence[str] = ()) -> Picks:
    """Predict the pool part by part, and herd it away from the run's labelled examples."""
    require_count(count)
    parts, uncertainties, errors, are_seen = [], [], [], []
    notes: list[Notice | str] = []
    with sharing(), recording_points(model.module) as point_parts:
        for inputs in model.reader_for("mark").parts(pool):
            kept = {name: inputs.column(name) for name in keep}
            outputs = _predict(model, inputs)
            suggested = {"suggested": model.suggestions(outputs)}
            parts.append(prediction_columns(np.asarray(inputs.names), kept, suggested, None))
            uncertainties.append(uncertainty_of(outputs))
            errors.append(inputs.errors(outputs, marks_bad_rows=True))
            are_seen.append(model.are_training_rows(inputs))
            notes += inputs.notes
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    error, is_seen = np.concatenate(errors), np.concatenate(are_seen)
    notes += unreadable_notices(columns["input"], error)

    points = np.concatenate(point_parts)
    point_parts.clear()
    labelled = points[is_seen]  # which is all that a run without `labelled` can tell
    if model.labelled is not None:
        labelled = np.concatenate([model.labelled.points, labelled])
    elif model.seen is None:
        text = "This run does not keep its training examples, so some may be among the picks."
        notes.append(Notice("training_rows_unknown", text))
    readable = np.flatnonzero(error == "")
    uncertainty = np.concatenate(uncertainties)[readable]
    points = points[readable]
    rows = herd(points, labelled, has_embedding(model.module), count, uncertainty)
    return Picks.of(columns, readable[rows], count, notes)


def _predict(model: Model, inputs: Inputs) -> dict[str, np.ndarray]:
    """Return the model's outputs. Images are encoded once for all rounds, by the run's cache."""
    module, output_dir = model.module, model.result.config.get("output_dir")
    cache_dir = Store(Path(output_dir).expanduser()).cache_dir if output_dir else None
    backbone = module.stem.backbone if isinstance(module.stem, ImageStem) else None
    # The cache fetches the weights anew, and only published ones are sure to be the model's still.
    if not (isinstance(backbone, Frozen) and cache_dir and cache_dir.is_dir()):
        return model.outputs(inputs.values, inputs.raw, inputs.notes.append, lambda *_: None)

    rows = np.arange(len(inputs.values))
    pool = Split(inputs.values, np.zeros_like(rows), rows)
    data = Data({"train": pool}, (), model.task.modality, module.preprocessing)
    cache, device = FolderCache(cache_dir), module.device
    with model.running():
        entry = image_features(backbone, data, pool, "the pool", cache, device)
        features = Split(entry["features"].numpy(), pool.labels, rows)
        prediction = module.predict_batches(Batches.of(features, Scaling(Preprocessing(), device)))
    return {name: tensor.numpy(force=True) for name, tensor in prediction.arrays().items()}
