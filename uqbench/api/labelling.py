"""What `pick` and `review` need besides a model: a pool that is read afresh, and a run's images."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uqbench.api.arguments import as_user_errors, validate_overrides
from uqbench.api.jobs import job_from
from uqbench.config.build import build
from uqbench.config.composer import quoted
from uqbench.config.overrides import key_of
from uqbench.config.stored import require_trust
from uqbench.core.data import Data
from uqbench.core.dataset import Dataset
from uqbench.data.readers.inputs import existing_path
from uqbench.data.readers.npz import read_rows
from uqbench.data.user import unlabelled
from uqbench.data.user.arrays import Arrays
from uqbench.data.user.image_folder import ImageFolder
from uqbench.data.user.table.dataset import Table
from uqbench.engine import devices
from uqbench.engine.cache import MemoryCache
from uqbench.engine.picking import herd
from uqbench.engine.points import labelled_splits, names_of, points_of
from uqbench.engine.prepared import PreparedData
from uqbench.pipeline.datasets import data_folder, load_data
from uqbench.pipeline.job import Job
from uqbench.pipeline.session import session
from uqbench.runtime.input_reader import as_array
from uqbench.runtime.model_inputs import prediction_columns
from uqbench.runtime.sheet import Sheet
from uqbench.serve.model import Model
from uqbench.serve.picking import Picks, require_count
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

if TYPE_CHECKING:
    import pandas as pd

_FOR_IMAGES = "backbone=frozen_fast"  # which is enough to cover a pool


class _EncodedPool(NamedTuple):
    points: np.ndarray
    is_embedding: bool
    columns: dict[str, np.ndarray]  # `input`, and any kept ones
    notes: Sequence[Notice | str]


def pick(
    pool: object, *overrides: str, count: int = 20, keep: str | Sequence[str] = ()
) -> "pd.DataFrame":
    """Pick the first inputs to label, spread over a pool that has no labels yet.

    Once there are labels and a model, `model.pick` gives the next ones.

    Args:
        pool: A folder of images, a table's file, a DataFrame or an array.
        overrides: How to read the pool, such as "dataset.text=message" or "dataset.drop=[id]".
        count: How many to pick.
        keep: The columns of a table to copy into the result.

    Example:
        unlabelled.loc[uqbench.pick(unlabelled, count=20).input]
    """
    with as_user_errors():
        columns = [keep] if isinstance(keep, str) else keep
        return pick_first(pool, count, validate_overrides(overrides), columns).to_frame()


def pick_first(pool: object, count: int, overrides: Sequence[str], keep: Sequence[str]) -> Picks:
    """Encode the pool as a run would, and pick the inputs that cover it."""
    require_count(count)
    encoded = _encode_pool(pool, overrides, keep)  # whose raw inputs are freed by now
    rows = herd(encoded.points, encoded.points[:0], encoded.is_embedding, count)
    return Picks.of(encoded.columns, rows, count, encoded.notes)


def _encode_pool(pool: object, overrides: Sequence[str], keep: Sequence[str]) -> _EncodedPool:
    with session(()):
        job, data, sheet = _read_pool(pool, overrides)
        if keep and sheet is None:
            raise UserError(f"The pool is no table, so it has no column {keep[0]} to keep.")
        train = data.splits["train"]
        kept = {}
        if sheet is not None:
            kept = {name: sheet.columns[sheet.find(name, "is to be kept")] for name in keep}

        device = devices.choose_device(job.hardware.device, job.hardware.worker)
        cache = job.cache if isinstance(pool, str | PathLike) else MemoryCache()
        with devices.set_up(device, job.hardware.threads):
            prepared = PreparedData(data, job.experiment.backbone, cache, device)
            is_embedding = prepared.stem is not None
            points = points_of(prepared.batches("the pool", train), is_embedding)
    dropped = [
        Notice(note.code, "The column {column} plays no part, since {reason}.", **note.fields)
        for note in data.notes
        if note.code == "dropped_column"
    ]
    columns = prediction_columns(names_of({"train": train}), kept, {}, None)
    notes = [*dropped, *data.warnings, *prepared.warnings]
    return _EncodedPool(points, is_embedding, columns, notes)


def _read_pool(pool: object, overrides: Sequence[str]) -> tuple[Job, Data, Sheet | None]:
    """Read the pool as the kind of data set that its form implies, with that one's backbone."""
    path = existing_path(pool) if isinstance(pool, str | PathLike) else None
    keys = set(map(key_of, overrides))

    def job_for(*defaults: str, data: object = None) -> Job:
        defaults = (*defaults, f"dataset.path={quoted(str(path or 'the pool'))}")
        return job_from(
            [*(word for word in defaults if key_of(word) not in keys), *overrides], data
        )

    if path and path.is_dir():
        job = job_for("dataset=image_folder", _FOR_IMAGES)
        folder, data_dir = job.experiment.dataset, data_folder(job.experiment.data_dir)
        assert isinstance(folder, ImageFolder)
        return job, unlabelled.read_unlabelled_folder(folder, data_dir), None

    is_table = path.suffix.lower() not in (".npz", ".npy") if path else hasattr(pool, "columns")
    if not is_table:
        (inputs,) = read_rows(path, None) if path else [as_array(pool, "The pool")]
        job = job_for("dataset=arrays")
        arrays, data_dir = job.experiment.dataset, data_folder(job.experiment.data_dir)
        assert isinstance(arrays, Arrays)
        return job, unlabelled.read_unlabelled_array(arrays, inputs, data_dir), None

    frame = None if path else getattr(pool, "to_pandas", lambda: pool)()
    defaults = ["dataset=table", f"dataset.label={quoted(unlabelled.NO_LABEL)}"]
    table = job_for(*defaults, data=frame).experiment.dataset
    assert isinstance(table, Table)
    sheet = table.open_sheet()
    text = unlabelled.column_of_sentences(sheet)
    if text and text not in table.drop and not table.images:
        defaults.append(f"dataset.text={quoted(text)}")
    job = job_for(*defaults, data=frame)
    table, data_dir = job.experiment.dataset, data_folder(job.experiment.data_dir)
    assert isinstance(table, Table)
    data = unlabelled.read_unlabelled_table(table, sheet, data_dir)
    if data.modality == "image":  # the table lists image files
        job = job_for(*defaults, _FOR_IMAGES, data=frame)
    return job, data, sheet


def labelled_images(model: Model) -> Callable[[object], np.ndarray | None]:
    """Read the run's images again, and return a function from a name to its pixels."""
    config, record = model.result.config, model.record
    require_trust(Path("The run's data set"), config["dataset"], bool(model.import_dirs))
    with model.running():
        dataset = build(Dataset, config["dataset"], "dataset")
        data = load_data(dataset, config["data_dir"], config["evaluate"], bool(record.out_of_fold))
    train = data.splits["train"]
    if train.files is None and train.fingerprint != record.splits["train"]:
        raise UserError("The data have changed since the run, so its rows are no longer theirs.")
    splits = labelled_splits(data)
    places = [(split, row) for split in splits.values() for row in range(len(split))]
    place_by_name = dict(zip(names_of(splits).tolist(), places, strict=True))

    def pixels_of(name: object) -> np.ndarray | None:
        if name not in place_by_name:
            return None
        split, row = place_by_name[name]
        return split.inputs[row]

    return pixels_of
