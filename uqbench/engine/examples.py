"""The arrays that figures need besides the predictions."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.outputs import Outputs, SplitOutputs
from uqbench.system.errors import UserError
from uqbench.system.wording import abridged

_THUMBNAILS = 12
_THUMBNAIL_SIDE = 64
_LONGEST_TEXT = 240
_POINTS = 600
_NEAR_MARGIN = 0.3


def for_figures(
    data: Data, model: SavedModel, outputs: Outputs, score: str, grid_side: int
) -> dict[str, np.ndarray]:
    """`outputs` are those of the evaluated split."""
    split, ood = data.splits[outputs.role], data.having(Role.OOD).values()
    most_uncertain = np.argsort(-outputs.scores[score], kind="stable")[:_THUMBNAILS]
    if data.modality == "text":
        texts = [abridged(text, _LONGEST_TEXT) for text in split.inputs["text"][most_uncertain]]
        return {"texts": np.array(texts, str), "text_rows": most_uncertain}
    if data.task.input_shape == (1,):
        return _unless_rejected(line, model, split, ood, grid_side)
    if not isinstance(outputs, SplitOutputs):
        return {}
    if data.modality == "image":
        return {
            "images": _thumbnails(split.inputs[most_uncertain]),
            "image_labels": split.labels[most_uncertain],
            "image_probs": np.exp(outputs.log_probs[most_uncertain]),
            "image_scores": outputs.scores[score][most_uncertain],
        }
    if data.task.input_shape == (2,):
        return _unless_rejected(plane, model, split, ood, grid_side)
    return {}


def _unless_rejected(
    draw: Callable[..., dict[str, np.ndarray]], *arguments: object
) -> dict[str, np.ndarray]:
    """A user's estimator may reject the made-up rows of a grid, which then has no figure."""
    try:
        return draw(*arguments)
    except UserError:
        return {}


def _thumbnails(images: np.ndarray) -> np.ndarray:
    step = math.ceil(max(images.shape[2:]) / _THUMBNAIL_SIDE)
    images = images[:, :, ::step, ::step]
    if images.dtype == np.uint8:
        return images
    return (255 * (images - images.min()) / (np.ptp(images) or 1)).round().astype(np.uint8)


def plane(
    model: SavedModel, split: Split, ood: Iterable[Split], side: int
) -> dict[str, np.ndarray]:
    """Predictions on a grid that is fine near the data and reaches out past the OOD sets."""
    low, high = split.inputs.min(axis=0), split.inputs.max(axis=0)
    extent = np.where(high > low, high - low, 1)
    near = np.stack([low - _NEAR_MARGIN * extent, high + _NEAR_MARGIN * extent], axis=1)
    reach = np.concatenate([[low - extent, high + extent], *(other.inputs for other in ood)])
    x, y = (_axis(near[i], reach[:, i].min(), reach[:, i].max(), side) for i in (0, 1))
    grid = model.predict(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float32))
    confidence, predicted = grid.arrays()["log_probs"].exp().max(dim=1)
    layers = {"class": predicted, "confidence": confidence}
    layers |= {f"score_{name}": values for name, values in grid.scores.items()}
    shown = np.linspace(0, len(split) - 1, min(_POINTS, len(split))).astype(int)
    return {
        "grid_x": x,
        "grid_y": y,
        "near_limits": near,
        "points": split.inputs[shown],
        "point_labels": split.labels[shown],
        **{f"grid_{k}": v.float().cpu().numpy().reshape(side, side) for k, v in layers.items()},
    }


def line(
    model: SavedModel, split: Split, ood: Iterable[Split], points: int
) -> dict[str, np.ndarray]:
    """Predictions along a single input, out to the OOD sets."""
    low, high = split.inputs.min(), split.inputs.max()
    margin = _NEAR_MARGIN * (high - low or 1)
    reach = np.concatenate([[[low - margin], [high + margin]], *(other.inputs for other in ood)])
    x = np.linspace(reach.min(), reach.max(), 3 * points, dtype=np.float32)
    arrays = model.predict(x[:, None]).arrays()
    shown = np.linspace(0, len(split) - 1, min(_POINTS, len(split))).astype(int)
    # A table's numbers are scaled as they are read.
    (column, *_) = model.preprocessing.reading.get("table", {}).get("columns") or [{}]
    offset, factor = column.get("mean", 0), column.get("deviation", 1)
    return {
        "line_x": offset + factor * x,
        "points": offset + factor * split.inputs[shown],
        "point_labels": split.labels[shown],
        **{f"line_{k}": v.numpy(force=True) for k, v in arrays.items() if v.ndim == 1},
    }


def _axis(near: np.ndarray, low: float, high: float, points: int) -> np.ndarray:
    outer = points // 5
    below = np.linspace(low, near[0], outer, endpoint=False)
    above = np.linspace(near[1], high, outer + 1)[1:]
    return np.concatenate([below, np.linspace(near[0], near[1], points - 2 * outer), above])
