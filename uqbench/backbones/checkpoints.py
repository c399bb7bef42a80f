"""Read the tensors in a user's checkpoint, and find those that a network needs among them.

Nothing else in the file is imported, built or called.
"""

import pickle
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from uqbench.core.network import Remarks
from uqbench.system.errors import UserError, cause
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

_MAX_NESTING = 4
# torch lists the classes that a checkpoint names only for the zip format, which came with 1.6.
_COMMON_IN_OLD_FILES = (
    "argparse.Namespace",
    "builtins.list",
    "collections.defaultdict",
    "pathlib.PosixPath",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
)

_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # DataParallel's and torch.compile's
_PREFERRED_PREFIXES = ("state_dict.", "model_state_dict.", "model.")
_SECOND_COPY = re.compile("ema|swa|teacher")
_TRAINING_STATE = re.compile(
    "criterion|loss|metric|acc|n_averaged|optim|sched|scaler|rng|epoch|step|best"
)
_OPTIONAL = "num_batches_tracked"  # BatchNorm's counter, which a checkpoint may have or lack
_FIX = "Check backbone.network and backbone.args."


def weights_file(option: str | None) -> Path:
    """Return the file that backbone.weights names, which must exist."""
    file = Path(str(option)).expanduser()
    if not file.is_file():
        raise UserError(f"backbone.weights={option} is not a file.")
    return file


# Reading


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Return all tensors of a checkpoint by their dotted paths, such as state_dict.fc.weight."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tensors = dict(_nested_tensors(_load(file), path="", visited=set()))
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


class _InertList(list[object]):
    """A stand-in for arrays and queues, which torch fills through `__setstate__` or as a list."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _InertMapping:
    """A stand-in for any other class. Only a Counter may take items, attributes and slots."""

    def __new__(cls, *_: object) -> Any:
        return Counter()


def _load(file: Path) -> object:
    """Load a checkpoint, with an inert stand-in for each class or function that it names."""
    if file.suffix == ".safetensors":
        return load_file(file)
    is_zip = zipfile.is_zipfile(file)
    names = get_unsafe_globals_in_checkpoint(file) if is_zip else _COMMON_IN_OLD_FILES
    stand_ins: list[Callable[..., object] | tuple[Callable[..., object], str]] = [
        (_InertList if name.startswith(("numpy", "collections.deque")) else _InertMapping, name)
        for name in names
    ]
    with safe_globals(stand_ins):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise error.__context__ or error from None  # without torch's advice to trust the file


def _nested_tensors(
    node: object, path: str, visited: set[int], depth: int = 0
) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in nested dicts, lists and tuples, each with its dotted path."""
    if isinstance(node, Tensor):
        if path and type(node) in (Tensor, nn.Parameter):
            yield path, node.detach()
        return
    if not isinstance(node, dict | list | tuple) or depth >= _MAX_NESTING or id(node) in visited:
        return
    visited.add(id(node))
    # Not node.items(), which a file could replace by setting an attribute.
    children = dict.items(node) if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        if isinstance(key, str | int):
            yield from _nested_tensors(child, f"{path}.{key}".lstrip("."), visited, depth + 1)


# Matching


def match_weights(
    tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor], file: str, network: str
) -> tuple[dict[str, Tensor], Remarks]:
    """Return a state dict like `expected` from a checkpoint's tensors, and what was left out.

    The weights may stand under any prefix. `file` and `network` are the names that messages use.
    """
    stored = {_WRAPPER.sub("", name): tensor for name, tensor in tensors.items()}
    keys = _unwrapped_keys(expected, stored)
    required = {key: expected[name] for name, key in keys.items() if not name.endswith(_OPTIONAL)}

    mismatches = {
        prefix: _mismatches(required, stored, prefix)
        for prefix in _candidate_prefixes(required, stored) or [""]
    }
    prefix, *other_prefixes = sorted(mismatches, key=lambda p: (len(mismatches[p]), _rank(p)))
    if faults := mismatches[prefix]:
        more = f", and so for {len(faults) - 3:,} more" if len(faults) > 3 else ""
        raise UserError(
            f"{file} does not fit {network}: {'; '.join(faults[:3])}{more}. The file has "
            f"{listed(tensors, 5)}. {_FIX}"
        )
    state = {name: stored.get(prefix + key, expected[name]) for name, key in keys.items()}
    if broken := [name for name, tensor in state.items() if not _is_usable(tensor)]:
        raise UserError(f"{file} has NaN, or no plain values, in {listed(broken, 3)}.")

    copies = tuple(other for other in other_prefixes if not mismatches[other])
    used = {prefix + key for key in keys.values()}
    unused = [name for name in stored if name not in used and not name.startswith(copies)]
    unexpected = _unexpected_keys(unused, prefix)
    # A further tensor in one of the network's own modules, or in a Sequential, is a missing layer.
    modules = set(map(_first_part, required))
    missing = [k for k in unexpected if _first_part(k) in modules or _first_part(k).isdecimal()]
    if missing:
        raise UserError(f"{file} does not fit {network}, which lacks {listed(missing, 5)}. {_FIX}")

    notes = _notes_on_reading(file, prefix, unused, copies)
    if not unexpected:
        return state, Remarks(notes)
    warning = Notice(
        "unexpected_weights",
        "{file} has weights that {network} has no layer for: {keys}. If they took part in its "
        "predictions, this is another network. " + _FIX,
        file=file,
        network=network,
        keys=listed(unexpected, 5),
    )
    return state, Remarks(notes, (warning,))


def _unwrapped_keys(expected: Collection[str], stored: Collection[str]) -> dict[str, str]:
    """Map the network's keys to the file's, dropping any wrapper that only the network has."""
    whole = {name: _WRAPPER.sub("", name) for name in expected}
    keys = whole
    while not _candidate_prefixes(dict.fromkeys(keys.values()), stored):
        has_one_child = len(set(map(_first_part, keys.values()))) == 1
        if not (has_one_child and all("." in key for key in keys.values())):
            return whole
        keys = {name: key.partition(".")[2] for name, key in keys.items()}
    return keys


def _candidate_prefixes(keys: Collection[str], stored: Collection[str]) -> list[str]:
    """Return the prefixes under which the file has the first or the last of these keys."""
    ends = [*keys][:1] + [*keys][-1:]
    prefixes = [
        name.removesuffix(key) for key in ends for name in stored if f".{name}".endswith(f".{key}")
    ]
    return list(dict.fromkeys(prefixes))


def _mismatches(
    required: Mapping[str, Tensor], stored: Mapping[str, Tensor], prefix: str
) -> list[str]:
    """Describe each required tensor that is missing under a prefix, or has another shape."""
    faults = []
    for key, tensor in required.items():
        candidate = stored.get(prefix + key)
        if candidate is None:
            faults.append(f"{key} is missing")
        elif candidate.shape != tensor.shape:
            faults.append(f"{key} is {tuple(candidate.shape)} there and {tuple(tensor.shape)} here")
    return faults


def _rank(prefix: str) -> tuple[bool, int]:
    """Return a key that sorts the common prefixes first, and averaged or teachers' weights last."""
    is_second_copy = bool(_SECOND_COPY.search(prefix.lower()))
    for index, preferred in enumerate(_PREFERRED_PREFIXES):
        if prefix.startswith(preferred):
            return is_second_copy, index
    return is_second_copy, len(_PREFERRED_PREFIXES)


def _unexpected_keys(unused: list[str], prefix: str) -> list[str]:
    """Return the unused keys under the weights' prefix that may be a layer's, without it."""
    keys = [name.removeprefix(prefix) for name in unused if name.startswith(prefix)]
    return [
        key
        for key in keys
        if not (_TRAINING_STATE.search(_first_part(key).lower()) or key.endswith(_OPTIONAL))
    ]


def _notes_on_reading(
    file: str, prefix: str, unused: list[str], copies: tuple[str, ...]
) -> tuple[Notice, ...]:
    """Say where the weights stood, what was left out, and which other `copies` would also fit."""
    notes = []
    if prefix or unused:
        template = (
            "Read the weights under {prefix} in {file}" if prefix else "Read the weights in {file}"
        )
        template += ", and left out {unused}." if unused else "."
        fields = {"file": file, "prefix": prefix.removesuffix("."), "unused": listed(unused, 5)}
        notes.append(Notice("weights_read", template, **fields))
    if copies:
        notes.append(
            Notice(
                "other_weights_fit",
                "{file} also has weights that fit under {prefixes:listed}.",
                file=file,
                prefixes=[copy[:-1] for copy in copies],
            )
        )
    return tuple(notes)


def _first_part(key: str) -> str:
    return key.partition(".")[0]


def _is_usable(tensor: Tensor) -> bool:
    if tensor.is_meta or tensor.is_sparse or tensor.is_quantized or tensor.is_complex():
        return False
    return not tensor.isnan().any()
