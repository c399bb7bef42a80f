"""A padded 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

To convolve is to multiply polynomials, which takes one product at each of enough points. So a tile
of 7x7 outputs costs 81 products for each pair of channels, and not 441. Every step is a matrix
product, whose gradient torch knows. In float32 the outputs are right to about five digits.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

_MAX_TILE = 7  # each further output of a tile about triples the rounding error
_VALUES_AT_ONCE = 3_000_000  # so that what one step writes is still in the cache for the next


class _Axis(NamedTuple):
    """The linear maps along the rows, or along the columns."""

    from_inputs: Tensor  # [tiles, points, inputs]
    from_filter: Tensor  # [points, 3]
    to_outputs: Tensor  # [outputs of a tile, points]


def winograd_conv(images: Tensor, filters: Tensor, pooled: bool) -> Tensor:
    """Return `conv2d(images, filters, padding=1)`, and if `pooled`, its maxima over 2x2 pixels.

    Pooling here spares the last row and column of an odd size, which the pool would drop.
    """
    height, width = images.shape[2:]
    size = (height // 2 * 2, width // 2 * 2) if pooled else (height, width)
    rows = _axis(height, size[0], images.dtype)
    columns = _axis(width, size[1], images.dtype)

    n_outputs, n_inputs = filters.shape[:2]
    by_position = filters.permute(2, 3, 1, 0).reshape(9, -1)
    at_points = torch.kron(rows.from_filter, columns.from_filter) @ by_position
    matrices = at_points.view(-1, n_inputs, n_outputs).tile(len(rows.from_inputs), 1, 1)

    values_per_image = len(matrices) * len(columns.from_inputs) * n_outputs
    n_parts = math.ceil(len(images) * values_per_image / _VALUES_AT_ONCE)
    parts = []
    # With the channels last, the gradient comes back in the layout that is quick for other layers.
    for part in images.permute(0, 2, 3, 1).chunk(n_parts):
        outputs = _convolve(part, matrices, rows, columns)
        if outputs.shape[:2] != size:  # the last tiles reach past the edge
            outputs = outputs[: size[0], : size[1]]
        if pooled:
            as_one_image = outputs[None].permute(0, 3, 1, 2)
            outputs = max_pool2d(as_one_image, 2).permute(0, 2, 3, 1).squeeze(0)
        parts.append(outputs.unflatten(2, (len(part), n_outputs)).permute(2, 0, 1, 3))
    return torch.cat(parts).permute(0, 3, 1, 2)


def _convolve(images: Tensor, matrices: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    """Map [images, rows, columns, channels] to whole tiles of [rows, columns, images * channels].

    Images and channels are the last axes throughout, so that each map works on long vectors.
    """
    n_images, _, _, n_inputs = images.shape
    row_tiles, row_points, _ = rows.from_inputs.shape
    column_tiles, column_points, _ = columns.from_inputs.shape

    # Threads share out a batch, so each map takes the other axis as its batch.
    values = _map_each(rows.from_inputs.flatten(0, 1), images.permute(2, 1, 0, 3).flatten(2))
    by_point = columns.from_inputs.transpose(0, 1).flatten(0, 1)
    values = _map_each(by_point, values.transpose(0, 1))
    # [row tiles * row points * column points, column tiles * images, channels]
    values = values.view(len(matrices), column_tiles * n_images, n_inputs).bmm(matrices)
    values = _map_each(columns.to_outputs, values.view(row_tiles * row_points, column_points, -1))
    values = _map_each(rows.to_outputs, values.view(row_tiles, row_points, -1))
    # [rows, columns of a tile, column tiles, images * channels]
    values = values.flatten(0, 1).unflatten(1, (len(columns.to_outputs), column_tiles, -1))
    return values.transpose(1, 2).flatten(1, 2)


def _map_each(matrix: Tensor, batch: Tensor) -> Tensor:
    """Return `matrix @ batch`, for which `matmul` may copy the batch."""
    return matrix.expand(len(batch), *matrix.shape).bmm(batch)


@cache
def _axis(n_inputs: int, n_outputs: int, dtype: torch.dtype) -> _Axis:
    """Return the maps for the first `n_outputs` of a convolution, in as few tiles as possible."""
    n_tiles = math.ceil(n_outputs / _MAX_TILE)
    tile = math.ceil(n_outputs / n_tiles)
    n_points = tile + 2
    from_tile = np.linalg.inv(_evaluation(n_points, n_points)).T
    from_padded = np.zeros((n_tiles, n_points, n_tiles * tile + 2))
    for index in range(n_tiles):  # neighbours share two inputs
        from_padded[index, :, index * tile : index * tile + n_points] = from_tile
    maps = (
        from_padded[:, :, 1 : 1 + n_inputs],
        _evaluation(n_points, 3),
        _evaluation(n_points, tile).T,
    )
    with torch.inference_mode(False):  # they outlive this call, and later ones need gradients
        return _Axis(*(torch.tensor(np.ascontiguousarray(array), dtype=dtype) for array in maps))


def _evaluation(n_points: int, n_coefficients: int) -> np.ndarray:
    """Return the matrix that maps a polynomial's coefficients to its values at the points.

    The polynomial is homogeneous in x and y. Points that are spread evenly over half the unit
    circle then lose fewer digits than the usual 0, 1, -1, 2 and so on.
    """
    angles = np.pi * np.arange(n_points)[:, None] / n_points
    powers = np.arange(n_coefficients)
    return np.cos(angles) ** powers * np.sin(angles) ** powers[::-1]
