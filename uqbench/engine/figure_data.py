"""The arrays that figures need besides the predictions: notable examples, or a grid's outputs."""

from collections.abc import Iterable

import numpy as np
import torch

from uqbench.core.data import Data, Split
from uqbench.core.roles import Role
from uqbench.engine.inference import InferenceModule
from uqbench.metrics.outputs import ClassificationOutputs, Outputs
from uqbench.runtime.columns import Numbers
from uqbench.system.errors import UserError
from uqbench.system.wording import abridged

_N_EXAMPLES = 12
_THUMBNAIL_SIDE = 96
_MAX_TEXT_LENGTH = 240
_MAX_POINTS = 600
_NEAR_MARGIN = 0.3  # of the data's range, on either side

Arrays = dict[str, np.ndarray]  # by their names in examples.npz


def figure_arrays(
    data: Data, model: InferenceModule, outputs: Outputs, score: str, grid_side: int
) -> Arrays:
    """Return the arrays for this modality's figures, given the evaluated split's `outputs`."""
    split = data.splits[outputs.role]
    ood = data.splits_with_role(Role.OOD).values()
    has_classes = isinstance(outputs, ClassificationOutputs)
    unfamiliar = np.argsort(-outputs.scores[score], kind="stable")[:_N_EXAMPLES]
    errors = _most_confident_errors(outputs)
    if data.modality == "text":
        return {
            "texts": _excerpts(split.inputs["text"][unfamiliar]),
            "text_rows": unfamiliar,
            "error_texts": _excerpts(split.inputs["text"][errors]),
            "error_rows": errors,
        }
    if data.modality == "image" and isinstance(outputs, ClassificationOutputs):
        thumbnails = _thumbnails(split.inputs[np.concatenate([unfamiliar, errors])])
        return {
            "images": thumbnails[: len(unfamiliar)],
            "image_rows": unfamiliar,
            "image_labels": split.labels[unfamiliar],
            "image_probs": np.exp(outputs.log_probs[unfamiliar]),
            "image_scores": outputs.scores[score][unfamiliar],
            "error_images": thumbnails[len(unfamiliar) :],
            "error_rows": errors,
        }
    try:
        if data.task.input_shape == (1,):
            return _along_line(model, split, ood, 3 * grid_side)
        if data.task.input_shape == (2,) and has_classes:
            return _on_plane(model, split, ood, grid_side)
    except UserError:  # a user's estimator may reject a grid's made-up rows, so there is no figure
        pass
    return {}


def _most_confident_errors(outputs: Outputs) -> np.ndarray:
    """Return the rows whose wrong class has the highest probability. A forecast has none."""
    if not isinstance(outputs, ClassificationOutputs):
        return np.zeros(0, int)
    wrong = np.flatnonzero(outputs.losses)
    return wrong[np.argsort(-outputs.confidence[wrong], kind="stable")[:_N_EXAMPLES]]


def _excerpts(texts: Iterable[str]) -> np.ndarray:
    return np.array([abridged(text, _MAX_TEXT_LENGTH) for text in texts], str)


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Return small copies of the images, in uint8."""
    pixels = images.astype(np.float32)
    if images.dtype != np.uint8:
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    scale = _THUMBNAIL_SIDE / max(images.shape[2:])
    if scale < 1:
        size = [max(round(scale * side), 1) for side in images.shape[2:]]
        pixels = torch.nn.functional.interpolate(
            torch.from_numpy(pixels), size, mode="area"
        ).numpy()
    return pixels.round().astype(np.uint8)


def _on_plane(model: InferenceModule, split: Split, ood: Iterable[Split], side: int) -> Arrays:
    """Predict on a grid that is fine near the data, and reaches out to the OOD sets."""
    low, high = split.inputs.min(axis=0), split.inputs.max(axis=0)
    extent = np.where(high > low, high - low, 1)
    near = np.stack([low - _NEAR_MARGIN * extent, high + _NEAR_MARGIN * extent], axis=1)
    covered = np.concatenate([[low - extent, high + extent], *(other.inputs for other in ood)])
    x = _grid_axis(near[0], covered[:, 0].min(), covered[:, 0].max(), side)
    y = _grid_axis(near[1], covered[:, 1].min(), covered[:, 1].max(), side)
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float32)
    prediction = model.predict(grid)
    confidence, predicted = prediction.arrays()["log_probs"].exp().max(dim=1)
    maps = {"class": predicted, "confidence": confidence}
    maps |= {f"score_{name}": values for name, values in prediction.scores.items()}
    shown = _shown_rows(split)
    arrays = {
        "grid_x": x,
        "grid_y": y,
        "near_limits": near,
        "points": split.inputs[shown],
        "point_labels": split.labels[shown],
    }
    for name, values in maps.items():
        arrays[f"grid_{name}"] = values.float().cpu().numpy().reshape(side, side)
    return arrays


def _grid_axis(near: np.ndarray, low: float, high: float, n_points: int) -> np.ndarray:
    """Return points from `low` to `high`, three fifths of which lie within the `near` limits."""
    n_outer = n_points // 5
    below = np.linspace(low, near[0], n_outer, endpoint=False)
    within = np.linspace(near[0], near[1], n_points - 2 * n_outer)
    above = np.linspace(near[1], high, n_outer + 1)[1:]
    return np.concatenate([below, within, above])


def _along_line(
    model: InferenceModule, split: Split, ood: Iterable[Split], n_points: int
) -> Arrays:
    """Predict along the only input, out to the OOD sets."""
    low, high = split.inputs.min(), split.inputs.max()
    margin = _NEAR_MARGIN * ((high - low) or 1)
    covered = np.concatenate([[[low - margin], [high + margin]], *(other.inputs for other in ood)])
    x = np.linspace(covered.min(), covered.max(), n_points, dtype=np.float32)
    mean, deviation = _column_scale(model)
    shown = _shown_rows(split)
    arrays = {
        "line_x": mean + deviation * x,
        "points": mean + deviation * split.inputs[shown],
        "point_labels": split.labels[shown],
    }
    for name, values in model.predict(x[:, None]).arrays().items():
        if values.ndim == 1:
            arrays[f"line_{name}"] = values.numpy(force=True)
    return arrays


def _column_scale(model: InferenceModule) -> tuple[float, float]:
    """Return the mean and deviation by which a table's only column was scaled as it was read."""
    layout = model.preprocessing.layout
    if layout and layout.columns and isinstance(layout.columns[0], Numbers):
        return layout.columns[0].mean, layout.columns[0].deviation
    return 0, 1


def _shown_rows(split: Split) -> np.ndarray:
    """Return evenly spaced rows, few enough to be drawn as points."""
    return np.linspace(0, len(split) - 1, min(_MAX_POINTS, len(split))).astype(int)
