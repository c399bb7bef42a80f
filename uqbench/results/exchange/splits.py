"""A data set's splits as files that another library can train on."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Data
from uqbench.results.record import FORMAT
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path, safe_name

MANIFEST = "manifest.json"
_OPTIONAL = {"soft_labels", "groups", "times", "texts"}


def write_splits(folder: Path, data: Data, name: str) -> dict[str, Path]:
    """Each split's file. An earlier export is replaced, and nothing else is."""
    files = {s: folder / f"{safe_name(s)}.npz" for s, split in data.splits.items() if len(split)}
    for file in files.values():
        if file.exists() and not is_exported(file):
            raise UserError(f"{file} exists, and is not an exported split. Choose another folder.")
    for old in _exported_splits(folder).keys() - files.keys():
        if is_exported(stale := folder / f"{safe_name(old)}.npz"):
            stale.unlink()
    for split_name, file in files.items():
        split = data.splits[split_name]
        arrays: dict[str, Any] = {k: v for k, v in vars(split).items() if isinstance(v, np.ndarray)}
        if split.inputs.dtype.names:
            arrays |= {"inputs": split.inputs["columns"], "texts": split.inputs["text"].astype(str)}
        with atomic_path(file) as partial, partial.open("wb") as stream:
            np.savez(stream, **arrays)
    manifest = {
        "format": FORMAT,
        "dataset": name,
        "class_names": data.class_names,
        "target": data.target_name,
        "input_names": data.input_names,
        "offset": data.preprocessing.offset,
        "scale": data.preprocessing.scale,
        "augmentation": vars(data.augmentation),
        "splits": {split: data.splits[split].fingerprint for split in files},
    }
    with atomic_path(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")
    return files


def require_same_data(folder: Path, data: Data) -> None:
    """Ids alone would not show that a training set or an OOD set has changed since the export."""
    for split, fingerprint in _exported_splits(folder).items():
        if data.split_fingerprints.get(split) != fingerprint:
            raise UserError(
                f"{folder / MANIFEST} describes another {split} split than this command's. Give "
                "score the same dataset options as export."
            )


def _exported_splits(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / MANIFEST).read_text(encoding="utf-8"))["splits"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def is_exported(file: Path) -> bool:
    try:
        with np.load(file) as arrays:
            return {"inputs", "labels", "ids"} == set(arrays) - _OPTIONAL
    except Exception:
        return False
