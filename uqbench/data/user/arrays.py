"""A user's images, series or embeddings, as NumPy arrays in one .npz file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Modality, Preprocessing, Split
from uqbench.core.roles import Role
from uqbench.data.readers.npz import read_arrays
from uqbench.data.user.base import Catalogue, UserData, class_order
from uqbench.data.user.dependence.arrays import dependence_in_arrays
from uqbench.runtime.reader import DIM_PIXEL, as_inputs, as_series
from uqbench.system.errors import UserError
from uqbench.system.wording import counted

OPTIONAL_ARRAYS = ("x_test", "y_test", "soft_labels", "soft_labels_test", "groups", "times")
_SUM_TOLERANCE = 0.01
_FEW_CHANNELS, _ELONGATED, _OTHER_UNIT = 4, 4, 10  # what tells a series from a grey image


@dataclass(frozen=True, kw_only=True)
class Arrays(UserData):
    standardise: bool
    encode_numbers: bool = False
    modality: Literal["auto", "image", "series"] = "image"  # of [N, A, B]
    target: Literal["y", True] | None = None  # y holds numbers to predict
    group: Literal["auto"] | None = "auto"  # None turns the search for units and copies off
    time: Literal["auto"] | None = "auto"

    def identity(self) -> dict[str, Any]:
        """What `auto` finds is a fact about the data, which their fingerprint covers."""
        return {k: v for k, v in super().identity().items() if (k, v) != ("modality", "auto")}

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        file = self.path if self.in_memory else self.location
        arrays = self.in_memory or read_arrays(self.location, ("x", "y"), OPTIONAL_ARRAYS)
        has_test = any(name.endswith("_test") for name in arrays)
        parts = ("", "_test") if has_test else ("",)
        self._require_matching(arrays, parts)
        inputs = [as_inputs(arrays[f"x{part}"], f"x{part} in {file}") for part in parts]
        given_shape = arrays["x"].shape
        if is_series := self._is_series(given_shape, inputs[0]):
            is_time_first = self.modality == "auto" and given_shape[1] > given_shape[2]
            shape = given_shape[:0:-1] if is_time_first else given_shape[1:]
            inputs = [
                as_series(arrays[f"x{p}"], f"x{p} in {file}", shape, is_time_first) for p in parts
            ]
        if len({(part.dtype, part.shape[1:]) for part in inputs}) > 1:
            forms = " and ".join(f"{part.dtype} {part.shape[1:]}" for part in inputs)
            raise UserError(f"x and x_test in {file} must be alike, but their rows are {forms}.")
        convert = _as_targets if self.target else _as_text
        labels = np.concatenate([convert(arrays[f"y{p}"], f"y{p} in {file}") for p in parts])
        all_names: tuple[str, ...] = ()
        if not self.target:
            distinct, codes = np.unique(labels, return_inverse=True)
            all_names = class_order(distinct.tolist())
            labels = np.argsort(np.array(all_names))[codes]

        given = {"test": np.arange(len(inputs[0]), len(labels))} if has_test else {}
        pool = np.concatenate(inputs) if has_test else inputs[0]
        size = len(inputs[0])  # the user's own test set takes no part in any split
        dependence = dependence_in_arrays(
            inputs[0], labels[:size], arrays, bool(self.group), bool(self.time)
        )
        catalogue = Catalogue(labels, all_names, given, dependence.extended(len(labels)))
        splits, names = self.plan(catalogue, evaluate)
        soft = self._soft_labels(arrays, parts, len(all_names))
        kept = np.isin(all_names, names)
        for name, split in splits.items():
            known = None if soft is None or split.role is Role.OOD else soft[split.ids][:, kept]
            splits[name] = replace(split, inputs=pool[split.ids], soft_labels=_normalised(known))
        modality: Modality = "series" if is_series else "image" if pool.ndim == 4 else "vector"
        note = f"Read {counted(len(pool), 'example')} from {file}, as {_form(pool, given_shape)}"
        if is_series:
            preprocessing = self._per_channel(splits["train"].inputs, is_time_first)
        else:
            preprocessing = self._preprocessing(splits["train"], modality)
        encodes = self.encode_numbers and modality == "vector"
        notes = (note, *dependence.notes)
        data = Data(splits, names, modality, preprocessing, encodes_numbers=encodes, notes=notes)
        data, is_text = catalogue.describe(data), arrays["y"].dtype.kind in "SU"
        return replace(data, label_is_text=is_text, target_name="y" if self.target else None)

    def _is_series(self, shape: tuple[int, ...], inputs: np.ndarray) -> bool:
        if self.modality == "series" and len(shape) != 3:
            raise UserError(
                f"dataset.modality=series needs x as [N, channels, time], but it is {shape}."
            )
        if self.modality != "auto" or len(shape) != 3:
            return self.modality == "series"
        short, long = sorted(shape[1:])
        if short == long or (inputs.dtype == np.uint8 and short > _FEW_CHANNELS):
            return False
        if short <= _FEW_CHANNELS or long >= _ELONGATED * short:
            return True
        # An image's rows are on one scale, unless a margin is blank.
        spreads = inputs[:, 0].std(axis=(0, 1 if shape[1] == long else 2))
        return inputs.min() < 0 and spreads.max() > _OTHER_UNIT * spreads.min() > 0

    def _per_channel(self, series: np.ndarray, is_time_first: bool) -> Preprocessing:
        reading = {"is_time_first": is_time_first}
        if not self.standardise:
            return Preprocessing(reading=reading)
        mean, spread = series.mean((0, 2), np.float64), series.std((0, 2), np.float64)
        scale = np.where(spread > 0, spread, 1)
        return Preprocessing(tuple(mean.tolist()), tuple(scale.tolist()), reading)

    def _require_matching(self, arrays: dict[str, np.ndarray], parts: tuple[str, ...]) -> None:
        has_soft = any(name.startswith("soft_labels") for name in arrays)
        for part in parts:
            names = [stem + part for stem in ("x", "y", *(["soft_labels"] if has_soft else []))]
            names += [name for name in ("groups", "times") if name in arrays and not part]
            if absent := [name for name in names if name not in arrays]:
                raise UserError(
                    f"{self.path} has {', '.join(arrays)}, so it needs {absent[0]} too."
                )
            if len({arrays[name].shape[:1] for name in names}) > 1:
                shapes = ", ".join(f"{name} is {arrays[name].shape}" for name in names)
                raise UserError(f"{self.path} needs one row per example in each array: {shapes}.")

    def _soft_labels(
        self, arrays: dict[str, np.ndarray], parts: tuple[str, ...], n_classes: int
    ) -> np.ndarray | None:
        if "soft_labels" not in arrays:
            return None
        for name in (f"soft_labels{part}" for part in parts):
            soft = arrays[name]
            if soft.shape[1:] != (n_classes,) or soft.dtype.kind not in "iuf":
                raise UserError(
                    f"{name} in {self.path} needs a column of numbers for each of the {n_classes} "
                    f"classes, but its shape is {soft.shape}."
                )
            is_valid = (soft >= 0).all(axis=1) & (abs(soft.sum(axis=1) - 1) <= _SUM_TOLERANCE)
            if not is_valid.all():
                raise UserError(
                    f"Row {is_valid.argmin()} of {name} in {self.path} must hold probabilities "
                    "that sum to 1."
                )
        return np.concatenate([arrays[f"soft_labels{part}"] for part in parts], dtype=np.float64)

    def _preprocessing(self, train: Split, modality: Modality) -> Preprocessing:
        inputs = train.inputs
        if modality == "vector":
            if inputs.dtype == np.uint8:
                return Preprocessing(scale=(255.0,))
            if not self.standardise:
                return Preprocessing()
            from sklearn.preprocessing import StandardScaler

            scaler = StandardScaler().fit(inputs)
            return Preprocessing(tuple(scaler.mean_.tolist()), tuple(scaler.scale_.tolist()))
        low, high = float(inputs.min()), float(inputs.max())
        # What a white pixel is worth, if these are plain pixels: image files are scaled to it.
        is_bytes = inputs.dtype == np.uint8
        white = None if low < 0 or high > 255 else 1.0 if high <= 1 and not is_bytes else 255.0
        is_dim = white == 255 and 0 < high < DIM_PIXEL
        if not self.standardise:
            offset, scale = 0.0, 255.0 if is_bytes else 1.0
        elif white:
            offset, scale = 0.0, high if is_dim else white
        else:
            offset, scale = low, high - low or 1.0
        return Preprocessing((offset,), (scale,), reading={"white": white, "is_dim": is_dim})


def _form(inputs: np.ndarray, given: tuple[int, ...]) -> str:
    match inputs.shape[1:]:
        case (channels, steps):
            hint = "dataset.modality=image reads them as grey images."
            if given[1] != channels:
                hint = "dataset.modality=series reads them as [channels, time] instead."
            return f"series of {counted(channels, 'channel')} and {steps:,} steps. {hint}"
        case (channels, height, width):
            hint = " dataset.modality=series reads them as [channels, time]." * (len(given) == 3)
            return f"images of {width}x{height} pixels and {counted(channels, 'channel')}.{hint}"
    return f"vectors of {counted(inputs.shape[1], 'number')}."


def _as_targets(values: np.ndarray, source: str) -> np.ndarray:
    if values.dtype.kind not in "biuf" or values.size != len(values):
        raise UserError(
            f"{source} must hold one number per example, but it has the type {values.dtype} and "
            f"the shape {values.shape}."
        )
    if not (is_finite := np.isfinite(values.ravel())).all():
        raise UserError(f"{source} has a NaN or infinite value in row {is_finite.argmin()}.")
    return values.ravel().astype(np.float64)


def _as_text(labels: np.ndarray, source: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise UserError(
            f"{source} must hold one label per example, but its shape is {labels.shape}. "
            "For one-hot labels, save y.argmax(1)."
        )
    if labels.dtype.kind == "f":
        if not (is_whole := np.isfinite(labels) & (labels == labels.round())).all():
            row = is_whole.argmin()
            raise UserError(
                f"{source} has {labels[row]} in row {row}, which is not a class. To predict "
                "numbers, set dataset.target=y."
            )
        labels = labels.astype(np.int64)
    return (
        np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels.astype(str)
    )


def _normalised(soft: np.ndarray | None) -> np.ndarray | None:
    """Without the held-out classes: the probabilities given that the class is a known one."""
    if soft is None:
        return None
    if not soft.any(axis=1).all():
        raise UserError("Some soft labels give all of their weight to classes in dataset.holdout.")
    return soft / soft.sum(axis=1, keepdims=True)
