"""The tensors in a user's checkpoint. Nothing else in it is imported, built or called."""

import pickle
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from uqbench.system.errors import UserError, cause, import_extra

_DEEPEST = 4
# torch lists what a checkpoint names only for the zip format, which it has written since 1.6.
_USUAL_EXTRAS = (
    "argparse.Namespace builtins.list collections.defaultdict pathlib.PosixPath numpy.dtype "
    "numpy.ndarray numpy.core.multiarray.scalar numpy.core.multiarray._reconstruct "
    "numpy._core.multiarray.scalar numpy._core.multiarray._reconstruct"
)


class _InertList(list[Any]):
    """Stands in for arrays and queues, which torch fills only through `__setstate__` or a list."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _InertMapping:
    """Stands in for all else. A Counter is what torch lets take items, attributes and slots."""

    def __new__(cls, *_: Any) -> Any:
        return Counter()


def weights_file(option: str | None) -> Path:
    """The file that backbone.weights names."""
    if not (file := Path(str(option)).expanduser()).is_file():
        raise UserError(f"backbone.weights={option} is not a file.")
    return file


def read_tensors(file: Path) -> dict[str, Tensor]:
    """By their dotted places in it, such as state_dict.fc.weight."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tensors = dict(_flattened(_content(file), "", set()))
    except UserError:
        raise
    except Exception as error:  # a damaged file can fail in any way
        raise UserError(
            f"{file} is damaged, or not a state dict ({cause(error)}). Save it with "
            "torch.save(model.state_dict(), FILE)."
        ) from error
    if not tensors:
        raise UserError(
            f"{file} is not a state dict and holds none, and uqbench unpickles no other object. "
            "Save it with torch.save(model.state_dict(), FILE)."
        )
    return tensors


def _content(file: Path) -> Any:
    if file.suffix == ".safetensors":
        return import_extra("safetensors.torch", "pretrained").load_file(file)
    is_zip = zipfile.is_zipfile(file)
    names = get_unsafe_globals_in_checkpoint(file) if is_zip else _USUAL_EXTRAS.split()
    stand_ins: list[Any] = [
        (_InertList if name.startswith(("numpy", "collections.deque")) else _InertMapping, name)
        for name in names
    ]
    with safe_globals(stand_ins):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise error.__context__ or error from None  # without torch's advice to trust the file


def _flattened(
    node: Any, place: str, seen: set[int], depth: int = 0
) -> Iterator[tuple[str, Tensor]]:
    if type(node) in (Tensor, nn.Parameter):
        if place:
            yield place, node.detach()
    elif isinstance(node, dict | list | tuple) and depth < _DEEPEST and id(node) not in seen:
        seen.add(id(node))
        for key, child in dict.items(node) if isinstance(node, dict) else enumerate(node):
            if isinstance(key, str | int):
                yield from _flattened(child, f"{place}.{key}".lstrip("."), seen, depth + 1)
