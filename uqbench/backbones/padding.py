"""Enlarge photos until they cover the grey bars that the decoder has padded them with.

Bars keep a photo whole and in proportion, but leave it fewer pixels. Which of those matters more
depends on the classes, so an encoder can undo the padding in either of two ways.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from uqbench.runtime.image_decoding import PADDING_SHADE
from uqbench.runtime.input_reader import BYTE_WHITE

Padding = Literal["keep", "stretch", "crop"]


def is_padded(images: np.ndarray) -> np.ndarray:
    """Return which of the uint8 images [N, C, H, W] have bars on two opposite sides."""
    has_bars_above_and_below = (images[:, :, [0, -1]] == PADDING_SHADE).all(axis=(1, 2, 3))
    has_bars_beside = (images[:, :, :, [0, -1]] == PADDING_SHADE).all(axis=(1, 2, 3))
    return has_bars_above_and_below | has_bars_beside


def without_padding(images: Tensor, padding: Padding) -> Tensor:
    """Stretch images [N, C, H, W] from 0 to 1 over their bars, or enlarge and crop them."""
    if padding == "keep":
        return images
    height, width = images.shape[2:]
    is_content = ((images * BYTE_WHITE - PADDING_SHADE).abs().amax(1) > 0.5).float()  # [N, H, W]
    y_share, x_share = _inner_share(is_content.amax(2)), _inner_share(is_content.amax(1))
    if padding == "crop":
        y_share = x_share = torch.minimum(y_share, x_share)
    y = y_share[:, None, None] * torch.linspace(-1, 1, height, device=images.device)[:, None]
    x = x_share[:, None, None] * torch.linspace(-1, 1, width, device=images.device)
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=3)  # [N, H, W, 2]
    return grid_sample(images, grid, align_corners=True)


def _inner_share(is_content: Tensor) -> Tensor:
    """Given which rows or columns [N, L] show the photo, return the share between the bars."""
    bar = torch.minimum(is_content.argmax(1), is_content.flip(1).argmax(1)).float()
    bar = bar + bar.sign()  # since one of the two may be a pixel wider
    return 1 - 2 * bar / max(is_content.shape[1] - 1, 1)
