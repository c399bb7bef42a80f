"""The tensors in a user's checkpoint. Nothing else in it is imported, built or called."""

import pickle
import tarfile
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.system.errors import UserError, cause, import_extra

_DEEPEST = 4


class _Inert:
    """Stands in for any foreign class, function or object, and keeps nothing."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def _ignore(self, *_: Any, **__: Any) -> None: ...

    __setstate__ = __setitem__ = append = extend = add = _ignore

    def __call__(self, *_: Any, **__: Any) -> "_Inert":
        return self


class _Unpickler(pickle._Unpickler):  # the one in C trusts the file with the size of its memo
    def find_class(self, module: str, name: str) -> Any:
        # Each is new, since a pickle can set attributes on what it is given.
        match module, name:
            case "collections", "OrderedDict":
                return lambda *items: OrderedDict(*items)
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *parts: torch._utils._rebuild_tensor(*parts[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return type("Foreign", (_Inert,), {})


_INERT_PICKLE = SimpleNamespace(
    __name__="inert", Unpickler=_Unpickler, load=lambda file, **how: _Unpickler(file, **how).load()
)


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
    with suppress(Exception):
        return torch.load(file, map_location="cpu", weights_only=True)
    # torch reads TorchScript and its oldest format without the unpickler that it is given.
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                return None
    if tarfile.is_tarfile(file):
        return None
    return torch.load(file, "cpu", _INERT_PICKLE, weights_only=False)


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
