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
    files: Sequence[Path], shape: tuple[int, ...], reading: dict[str, Any], marks: bool = False
) -> tuple[np.ndarray, list[str], dict[int, str]]:
    """With notes, and if it `marks` them, the places of the files that cannot be read."""
    white = reading.get("white", BYTE_WHITE)
    size = len(files) * math.prod(shape) * (1 if white == BYTE_WHITE else 5)
    require_memory(size, f"Decoding {len(files):,} images", "Give them in parts.")
    pixels, faults = np.zeros((len(files), *shape), np.uint8), dict[int, str]()
    notes = images.decode(files, pixels, reading.get("depth"), faults if marks else None)
    notes += images.describe_pages([file for k, file in enumerate(files) if k not in faults])
    return from_bytes(pixels, white), notes, faults


def from_bytes(pixels: np.ndarray, white: float) -> np.ndarray:
    return pixels if white == BYTE_WHITE else pixels / np.float32(BYTE_WHITE / white)
