"""A data set's splits as files that another library can train on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.data import Data, Split
from uqbench.results.record import FORMAT
from uqbench.results.survey import DAMAGE
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path, safe_name
from uqbench.system.fingerprint import digest_file

MANIFEST = "manifest.json"
_REQUIRED_ARRAYS = {"inputs", "labels", "ids"}
_OPTIONAL_ARRAYS = {"soft_labels", "votes", "groups", "times", "dates", "by", "texts", "files"}
_IN_EVERY_MANIFEST = {"format", "dataset", "class_names", "augmentation", "splits"}


class _EarlierExport(NamedTuple):
    """The fingerprints and checksums in the manifest of an earlier export."""

    fingerprints: dict[str, str]  # by split
    checksums: dict[str, str]  # by file name; empty if the export was interrupted or is old


def write_splits(folder: Path, data: Data, name: str) -> dict[str, Path]:
    """Export each split, and return its file. An earlier export is replaced, and nothing else."""
    splits = {split_name: split for split_name, split in data.splits.items() if len(split)}
    files = {split_name: _split_file(folder, split_name) for split_name in splits}
    _clear_earlier_export(folder, list(files.values()))
    manifest = {
        "format": FORMAT,
        "dataset": name,
        "class_names": data.class_names,
        "target": data.target_name,
        "input_names": data.input_names,
        "offset": data.preprocessing.offset,
        "scale": data.preprocessing.scale,
        "augmentation": vars(data.augmentation),
        "splits": {split_name: split.fingerprint for split_name, split in splits.items()},
    }
    _write_manifest(folder, manifest)  # first, so that an interrupted export can be repeated
    for split_name, file in files.items():
        _write_split(file, splits[split_name])
    checksums = {file.name: digest_file(file) for file in files.values()}
    _write_manifest(folder, {**manifest, "checksums": checksums})
    return files


def require_same_data(folder: Path, data: Data) -> None:
    """Raise `UserError` if the folder has the manifest of an export of other data.

    The ids of the predictions would not show that a training set or an OOD set has changed.
    """
    export = _read_manifest(folder)
    if export is None:
        return
    for split, fingerprint in export.fingerprints.items():
        if data.split_fingerprints.get(split) != fingerprint:
            raise UserError(
                f"{folder / MANIFEST} describes another {split} split than this command's. Give "
                "score the same dataset options as export."
            )


def is_exported(file: Path) -> bool:
    """Tell whether a file has the arrays of an exported split, and so holds no predictions."""
    try:
        with np.load(file) as arrays:
            return set(arrays) - _OPTIONAL_ARRAYS == _REQUIRED_ARRAYS
    except DAMAGE:
        return False


def _clear_earlier_export(folder: Path, files: list[Path]) -> None:
    """Remove an earlier export's other files, or raise if these would replace somebody else's."""
    export = _read_manifest(folder)
    if export is None and (folder / MANIFEST).exists():
        raise UserError(
            f"{folder / MANIFEST} exists, and is not that of an export. Choose another folder."
        )
    replaceable = _unchanged_files(folder, export) if export else set()
    for file in files:
        if file.exists() and file not in replaceable:
            raise UserError(f"{file} exists, and is not an exported split. Choose another folder.")
    for stale in replaceable.difference(files):
        stale.unlink()


def _unchanged_files(folder: Path, export: _EarlierExport) -> set[Path]:
    files = (_split_file(folder, split) for split in export.fingerprints)
    return {
        file
        for file in files
        if is_exported(file) and export.checksums.get(file.name) in (None, digest_file(file))
    }


def _split_file(folder: Path, split: str) -> Path:
    return folder / f"{safe_name(split)}.npz"


def _write_split(file: Path, split: Split) -> None:
    arrays: dict[str, Any] = {  # NumPy's types refuse a dict of arrays as savez's keywords
        name: value for name, value in vars(split).items() if hasattr(value, "__array__")
    }
    if split.inputs.dtype.names:  # a table with a column of text
        arrays["inputs"] = split.inputs["columns"]
        arrays["texts"] = split.inputs["text"].astype(str)
    with atomic_path(file) as partial, partial.open("wb") as stream:
        np.savez(stream, **arrays)


def _write_manifest(folder: Path, manifest: Mapping[str, object]) -> None:
    with atomic_path(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")


def _read_manifest(folder: Path) -> _EarlierExport | None:
    """Read the folder's manifest, or return None if it has none or only another program's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    is_ours = isinstance(manifest, dict) and manifest.keys() >= _IN_EVERY_MANIFEST
    if not is_ours or not isinstance(manifest["splits"], dict):
        return None
    return _EarlierExport(manifest["splits"], manifest.get("checksums", {}))
