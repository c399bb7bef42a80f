"""Inputs as short points, by which examples are compared with one another and not with a model."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from uqbench.core.data import Data, Split
from uqbench.core.labelled import LabelledRows
from uqbench.engine.batches import Batches
from uqbench.engine.inference import InferenceModule
from uqbench.engine.prepared import PreparedData

_PATCHES_PER_SIDE = 16
_LINEAR_UP_TO = 2  # standard deviations; beyond them, a heavy tail counts by its logarithm
_LARGEST = torch.finfo(torch.float16).max


def as_points(inputs: Tensor, is_embedding: bool) -> np.ndarray:
    """Turn what a predictor gets into points [N, D] of float16.

    A frozen encoder's features stay as they are. An image or a series is averaged over patches.
    """
    inputs = inputs.float().cpu()
    if inputs.ndim == 3:  # a series is one row of pixels
        patches = (1, min(inputs.shape[2], _PATCHES_PER_SIDE**2))
        inputs = adaptive_avg_pool2d(inputs[:, :, None], patches).flatten(1)
    elif inputs.ndim == 4:
        height, width = (min(side, _PATCHES_PER_SIDE) for side in inputs.shape[2:])
        inputs = adaptive_avg_pool2d(inputs, (height, width)).flatten(1)
    elif not is_embedding:
        inputs = _LINEAR_UP_TO * (inputs / _LINEAR_UP_TO).asinh()
    return inputs.nan_to_num().clamp(-_LARGEST, _LARGEST).half().numpy()


def points_of(batches: Batches, is_embedding: bool) -> np.ndarray:
    return np.concatenate([as_points(inputs, is_embedding) for inputs, _ in batches.ordered()])


def has_embedding(module: InferenceModule) -> bool:
    """Return whether the module's predictor gets a frozen encoder's features."""
    return not isinstance(module.stem, nn.Identity)


@contextmanager
def recording_points(module: InferenceModule) -> Iterator[list[np.ndarray]]:
    """Collect the points of each batch that the module predicts, so that none is encoded twice."""
    parts: list[np.ndarray] = []

    def record(_: nn.Module, arguments: tuple[Tensor]) -> None:
        parts.append(as_points(arguments[0], has_embedding(module)))

    with module.predictor.register_forward_pre_hook(record):
        yield parts


def labelled_splits(data: Data) -> dict[str, Split]:
    """Return the splits that hold each labelled example once."""
    return {
        name: data.splits[name]
        for name in ("train", "val", "cal", "test")
        if len(data.splits.get(name, ())) and name not in data.out_of_fold
    }


def labelled_rows(prepared: PreparedData) -> LabelledRows:
    """Return the labelled examples with their points, as a model keeps them."""
    splits, is_embedding = labelled_splits(prepared.data), prepared.stem is not None
    points = []
    for name, split in splits.items():
        batches = prepared.seen[name] if name == "train" else prepared.batches(name, split)
        points.append(points_of(batches, is_embedding))
    return LabelledRows(
        points=np.concatenate(points),
        is_embedding=is_embedding,
        names=names_of(splits),
        labels=np.concatenate([split.labels for split in splits.values()]),
        splits=np.repeat(list(splits), [len(split) for split in splits.values()]),
        ids=np.concatenate([split.ids for split in splits.values()]),
    )


def names_of(splits: dict[str, Split]) -> np.ndarray:
    """Return each example's name. A test set whose own names repeat others gets "test:" ahead."""
    names = {name: _names_in(split) for name, split in splits.items()}
    if "test" in names and np.isin(names["test"], names["train"]).any():
        names["test"] = np.char.add("test:", names["test"].astype(str))
    return np.concatenate(list(names.values()))


def _names_in(split: Split) -> np.ndarray:
    if split.files is not None:
        return split.files
    if split.raw is None or split.raw.row_names is None:
        return split.ids
    names = split.raw.row_names
    if names.dtype == object:  # which could not be stored without a pickle
        return np.array(list(map(str, names)))
    return names
