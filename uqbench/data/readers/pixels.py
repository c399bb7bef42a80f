"""Further image files, on the scale of a model's training images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Task
from uqbench.data.readers import images
from uqbench.system.memory import require_memory

BYTE_WHITE = 255.0


def takes_pictures(task: Task, reading: dict[str, Any]) -> bool:
    has_white = reading.get("white", BYTE_WHITE) is not None
    return task.modality == "image" and task.input_shape[0] in (1, 3) and has_white


def read_image_files(
    files: Sequence[Path], shape: tuple[int, ...], reading: dict[str, Any]
) -> tuple[np.ndarray, list[str]]:
    white = reading.get("white", BYTE_WHITE)
    size = len(files) * math.prod(shape) * (1 if white == BYTE_WHITE else 5)
    require_memory(size, f"Decoding {len(files):,} images", "Give them in parts.")
    pixels = np.empty((len(files), *shape), np.uint8)
    notes = images.decode(files, pixels, reading.get("depth")) + images.describe_pages(files)
    return from_bytes(pixels, white), notes


def from_bytes(pixels: np.ndarray, white: float) -> np.ndarray:
    return pixels if white == BYTE_WHITE else pixels / np.float32(BYTE_WHITE / white)
