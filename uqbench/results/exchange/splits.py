"""A data set's splits as files that another library can train on."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.results.record import FORMAT
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path, safe_name
from uqbench.system.fingerprint import digest_file

MANIFEST = "manifest.json"
_OPTIONAL = {"soft_labels", "groups", "times", "texts"}
_IN_EVERY_MANIFEST = {"format", "dataset", "class_names", "augmentation", "splits"}


def write_splits(folder: Path, data: Data, name: str) -> dict[str, Path]:
    """Each split's file. An earlier export is replaced, and nothing else is."""
    files = {s: _file_of(folder, s) for s, split in data.splits.items() if len(split)}
    if not (earlier := _read_manifest(folder)) and (folder / MANIFEST).exists():
        raise UserError(
            f"{folder / MANIFEST} exists, and is not that of an export. Choose another folder."
        )
    exported = _exported_files(folder, earlier)
    for file in files.values():
        if file.exists() and file not in exported:
            raise UserError(f"{file} exists, and is not an exported split. Choose another folder.")
    for stale in exported - {*files.values()}:
        stale.unlink()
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
    _write_manifest(folder, manifest)  # first, so that an interrupted export can be repeated
    for split_name, file in files.items():
        _write_split(file, data.splits[split_name])
    checksums = {file.name: digest_file(file) for file in files.values()}
    _write_manifest(folder, manifest | {"checksums": checksums})
    return files


def require_same_data(folder: Path, data: Data) -> None:
    """Ids alone would not show that a training set or an OOD set has changed since the export."""
    for split, fingerprint in _read_manifest(folder).get("splits", {}).items():
        if data.split_fingerprints.get(split) != fingerprint:
            raise UserError(
                f"{folder / MANIFEST} describes another {split} split than this command's. Give "
                "score the same dataset options as export."
            )


def _file_of(folder: Path, split: str) -> Path:
    return folder / f"{safe_name(split)}.npz"


def _write_split(file: Path, split: Split) -> None:
    arrays: dict[str, Any] = {k: v for k, v in vars(split).items() if isinstance(v, np.ndarray)}
    if split.inputs.dtype.names:
        arrays |= {"inputs": split.inputs["columns"], "texts": split.inputs["text"].astype(str)}
    with atomic_path(file) as partial, partial.open("wb") as stream:
        np.savez(stream, **arrays)


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    with atomic_path(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")


def _read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if there is none, or only another program's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_ours = manifest.keys() >= _IN_EVERY_MANIFEST and isinstance(manifest["splits"], dict)
    except (OSError, ValueError, AttributeError):
        return {}
    return manifest if is_ours else {}


def _exported_files(folder: Path, manifest: dict[str, Any]) -> set[Path]:
    """Those that the manifest lists, and that nobody has changed since."""
    listed = (_file_of(folder, split) for split in manifest.get("splits", ()))
    checksums = manifest.get("checksums", {})
    return {
        file
        for file in listed
        if is_exported(file) and checksums.get(file.name) in (None, digest_file(file))
    }


def is_exported(file: Path) -> bool:
    try:
        with np.load(file) as arrays:
            return {"inputs", "labels", "ids"} == set(arrays) - _OPTIONAL
    except Exception:
        return False
