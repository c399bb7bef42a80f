"""A user's vectors, images or series, as NumPy arrays in one .npz file or in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Modality, Preprocessing, Split
from uqbench.core.roles import Role
from uqbench.data.readers.inputs import FileReader, existing_path
from uqbench.data.readers.npz import read_arrays
from uqbench.data.user.base import ExampleIndex, UserData, class_order, describe_test_set
from uqbench.data.user.dependence.from_arrays import dependence_in_arrays
from uqbench.data.user.votes import with_soft_labels
from uqbench.runtime.input_reader import BYTE_WHITE, DIM_PIXEL, as_inputs, as_series
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import counted

OPTIONAL_ARRAYS = ("x_test", "y_test", "soft_labels", "soft_labels_test", "groups", "times")
_COLUMNS_AT_ONCE = 128

# These tell series [N, A, B] from grey images.
_FEW_CHANNELS = 4
_MIN_SERIES_ASPECT_RATIO = 4
_MIN_RATIO_OF_CHANNEL_SCALES = 10

NamedArrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Arrays(UserData):
    """The arrays x and y, and any optional ones. conf/dataset/arrays.yaml explains the options."""

    standardise: bool
    encode_numbers: bool = False
    modality: Literal["auto", "image", "series"] = "image"  # what an x of the shape [N, A, B] holds
    target: Literal["y", True] | None = None  # if set, y holds numbers to predict
    group: Literal["auto"] | None = "auto"  # None turns the search for units and copies off
    time: Literal["auto"] | None = "auto"  # None turns the search for an order in time off
    in_memory: NamedArrays | None = field(
        default=None, repr=False, compare=False, metadata={"stored": False}
    )

    def identity(self) -> dict[str, object]:
        identity = super().identity()
        if self.modality == "auto":  # what it finds is a fact of the data, in their fingerprint
            del identity["modality"]
        return identity

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        if self.in_memory:
            arrays, source = self.in_memory, self.path
        else:
            arrays = read_arrays(self.location, ("x", "y"), OPTIONAL_ARRAYS)
            source = str(self.location)
        self._require_matching_rows(arrays)
        inputs, is_time_first = self._read_inputs(arrays, source)
        labels, all_class_names = self._read_labels(arrays, source)
        example_index = self._index_examples(arrays, inputs, labels, all_class_names)
        splits, class_names = self.split_ids(example_index, evaluate)

        is_kept_class = np.isin(all_class_names, class_names)
        for name, split in splits.items():
            splits[name] = replace(split, inputs=inputs[split.ids])
            array, rows = "soft_labels", split.ids
            if name == "test" and "x_test" in arrays:
                array, rows = "soft_labels_test", split.ids - len(arrays["x"])
            if array in arrays and split.role is not Role.OOD:
                splits[name] = with_soft_labels(
                    splits[name], rows, arrays[array], is_kept_class, f"{array} in {self.path}"
                )

        train = splits["train"].inputs
        modality: Modality
        if inputs.ndim == 2:
            modality, preprocessing = "vector", self._vector_preprocessing(train)
        elif inputs.ndim == 3:
            modality, preprocessing = "series", self._series_preprocessing(train, is_time_first)
        else:
            modality, preprocessing = "image", self._image_preprocessing(train)
        note = Notice(
            "read_arrays",
            "Read {count:counted example} from {source}, as {form}",
            count=len(inputs),
            source=source,
            form=_describe_form(inputs.shape, arrays["x"].shape),
        )
        data = Data(
            splits,
            class_names,
            modality,
            preprocessing,
            encodes_numbers=self.encode_numbers and modality == "vector",
            target_name="y" if self.target else None,
            label_is_text=arrays["y"].dtype.kind in "SU",
            notes=(note, *example_index.dependence.notes),
        )
        data = self.with_split_details(data, example_index)
        if evaluate == "test":
            for name, path in self.test_files.items():
                data = self._with_test_file(data, name, existing_path(path), is_kept_class)
        return data

    def _with_test_file(self, data: Data, name: str, file: Path, is_kept_class: np.ndarray) -> Data:
        """Add the arrays x, y and any soft_labels of a further file as the split `name`."""
        arrays, source = read_arrays(file, ("x", "y"), ("soft_labels",)), str(file)
        inputs = FileReader.for_task(data.task, data.preprocessing).read_array(arrays["x"], source)
        convert = _as_targets if self.target else _as_class_names
        labels = convert(arrays["y"], f"y in {source}")
        _require_equal_lengths(arrays, source)
        if self.target:
            split = Split(inputs.values, labels, np.arange(len(labels)))
            note = describe_test_set(source, len(labels), len(labels))
        else:
            split, note = self.index_test_set(source, labels, data.class_names)
            split = replace(split, inputs=inputs.values[split.ids])
        if "soft_labels" in arrays:
            split = with_soft_labels(
                split, split.ids, arrays["soft_labels"], is_kept_class, f"soft_labels in {source}"
            )
        notes = (*data.notes, note, *map(Notice.of, inputs.notes))
        return replace(data, splits=data.splits | {name: split}, notes=notes)

    def _require_matching_rows(self, arrays: NamedArrays) -> None:
        for suffix in _suffixes(arrays):
            names = [f"x{suffix}", f"y{suffix}"]
            if "soft_labels" in arrays or f"soft_labels{suffix}" in arrays:
                names.append(f"soft_labels{suffix}")
            if not suffix:
                names += [name for name in ("groups", "times") if name in arrays]
            for name in names:
                if name not in arrays:
                    raise UserError(f"{self.path} has {', '.join(arrays)}, so it needs {name} too.")
            _require_equal_lengths({name: arrays[name] for name in names}, self.path)

    def _read_inputs(self, arrays: NamedArrays, source: str) -> tuple[np.ndarray, bool]:
        """Return x followed by x_test, and whether they were series with time as the first axis."""
        names = [f"x{suffix}" for suffix in _suffixes(arrays)]
        parts = [as_inputs(arrays[name], f"{name} in {source}") for name in names]
        shape = arrays["x"].shape
        is_time_first = False
        if self._holds_series(shape, parts[0]):
            is_time_first = self.modality == "auto" and shape[1] > shape[2]
            series_shape = (shape[2], shape[1]) if is_time_first else (shape[1], shape[2])
            parts = [
                as_series(arrays[name], f"{name} in {source}", series_shape, is_time_first)
                for name in names
            ]
        if len({(part.dtype, part.shape[1:]) for part in parts}) > 1:
            forms = " and ".join(f"{part.dtype} {part.shape[1:]}" for part in parts)
            raise UserError(f"x and x_test in {source} must be alike, but their rows are {forms}.")
        inputs = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return inputs, is_time_first

    def _holds_series(self, shape: tuple[int, ...], as_images: np.ndarray) -> bool:
        """Return whether an x of this shape holds series, given how it reads as images."""
        if self.modality == "series" and len(shape) != 3:
            raise UserError(
                f"dataset.modality=series needs x as [N, channels, time], but it is {shape}."
            )
        if self.modality != "auto" or len(shape) != 3:
            return self.modality == "series"
        short, long = sorted(shape[1:])
        if short == long or (as_images.dtype == np.uint8 and short > _FEW_CHANNELS):
            return False
        if short <= _FEW_CHANNELS or long >= _MIN_SERIES_ASPECT_RATIO * short:
            return True
        # Channels may have different units. An image's rows have one, unless a margin is blank.
        time_axis = 1 if shape[1] == long else 2
        stds = as_images[:, 0].std(axis=(0, time_axis))
        scales_differ = stds.min() > 0 and stds.max() > _MIN_RATIO_OF_CHANNEL_SCALES * stds.min()
        return as_images.min() < 0 and scales_differ

    def _read_labels(self, arrays: NamedArrays, source: str) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return y followed by y_test, as targets or as indices of classes, and those classes."""
        convert = _as_targets if self.target else _as_class_names
        names = [f"y{suffix}" for suffix in _suffixes(arrays)]
        labels = np.concatenate([convert(arrays[name], f"{name} in {source}") for name in names])
        if self.target:
            return labels, ()
        alphabetical, codes = np.unique(labels, return_inverse=True)
        class_names = class_order(alphabetical.tolist())
        return np.argsort(np.array(class_names))[codes], class_names

    def _index_examples(
        self,
        arrays: NamedArrays,
        inputs: np.ndarray,
        labels: np.ndarray,
        class_names: tuple[str, ...],
    ) -> ExampleIndex:
        """Return the examples with their groups and times, and x_test's as the test set."""
        size = len(arrays["x"])  # the user's own test set takes no part in the search
        dependence = dependence_in_arrays(
            inputs[:size], labels[:size], arrays, bool(self.group), bool(self.time)
        )
        predefined = {"test": np.arange(size, len(labels))} if "x_test" in arrays else {}
        return ExampleIndex(labels, class_names, predefined, dependence.extended(len(labels)))

    def _vector_preprocessing(self, train: np.ndarray) -> Preprocessing:
        if not self.standardise:
            return Preprocessing()
        from sklearn.preprocessing import StandardScaler  # slow to import

        means, scales = [], []
        # The scaler copies what it is given to float64.
        for columns in np.array_split(train, 1 + train.shape[1] // _COLUMNS_AT_ONCE, axis=1):
            scaler = StandardScaler().fit(columns)
            means += scaler.mean_.tolist()
            scales += scaler.scale_.tolist()
        return Preprocessing(tuple(means), tuple(scales))

    def _series_preprocessing(self, train: np.ndarray, is_time_first: bool) -> Preprocessing:
        """Standardise each channel over all examples and steps."""
        unscaled = Preprocessing(reading={"is_time_first": is_time_first})
        if not self.standardise:
            return unscaled
        means = train.mean(axis=(0, 2), dtype=np.float64)
        stds = train.std(axis=(0, 2), dtype=np.float64)
        scales = np.where(stds > 0, stds, 1)
        return replace(unscaled, offset=tuple(means.tolist()), scale=tuple(scales.tolist()))

    def _image_preprocessing(self, train: np.ndarray) -> Preprocessing:
        """Scale plain pixels so that white is 1, and other images by their range."""
        low, high = float(train.min()), float(train.max())
        is_bytes = train.dtype == np.uint8
        # Image files that come later are scaled to this value of a white pixel.
        if low < 0 or high > BYTE_WHITE:
            white = None  # these are no plain pixels
        elif high <= 1 and not is_bytes:
            white = 1.0
        else:
            white = BYTE_WHITE
        is_dim = white == BYTE_WHITE and 0 < high < DIM_PIXEL

        if not self.standardise:
            offset, scale = 0.0, (BYTE_WHITE if is_bytes else 1.0)
        elif white:
            offset, scale = 0.0, (high if is_dim else white)
        else:
            offset, scale = low, (high - low or 1.0)
        return Preprocessing((offset,), (scale,), reading={"white": white, "is_dim": is_dim})


def _require_equal_lengths(arrays: NamedArrays, source: str) -> None:
    if len({array.shape[:1] for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise UserError(f"{source} needs one row per example in each array: {shapes}.")


def _suffixes(arrays: NamedArrays) -> list[str]:
    """Return what the names of x and y end with: nothing, and `_test` if there is a test set."""
    has_test_set = any(name.endswith("_test") for name in arrays)
    return ["", "_test"] if has_test_set else [""]


def _describe_form(shape: tuple[int, ...], original_shape: tuple[int, ...]) -> str:
    """Say what the inputs were read as, and how else they could be read."""
    match shape[1:]:
        case (channels, steps):
            form = f"series of {counted(channels, 'channel')} and {steps:,} steps."
            if original_shape[1] == channels:
                return f"{form} dataset.modality=image reads them as grey images."
            return f"{form} dataset.modality=series reads them as [channels, time] instead."
        case (channels, height, width):
            form = f"images of {width}x{height} pixels and {counted(channels, 'channel')}."
            if len(original_shape) == 3:
                return f"{form} dataset.modality=series reads them as [channels, time]."
            return form
    return f"vectors of {counted(shape[1], 'number')}."


def _as_targets(values: np.ndarray, source: str) -> np.ndarray:
    if values.dtype.kind not in "biuf" or values.size != len(values):
        raise UserError(
            f"{source} must hold one number per example, but it has the type {values.dtype} and "
            f"the shape {values.shape}."
        )
    is_finite = np.isfinite(values.ravel())
    if not is_finite.all():
        raise UserError(f"{source} has a NaN or infinite value in row {is_finite.argmin()}.")
    return values.ravel().astype(np.float64)


def _as_class_names(labels: np.ndarray, source: str) -> np.ndarray:
    """Return each label as text, such as '3' for 3.0."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise UserError(
            f"{source} must hold one label per example, but its shape is {labels.shape}. "
            "For one-hot labels, save y.argmax(1)."
        )
    if labels.dtype.kind == "S":
        return np.char.decode(labels, errors="replace")
    if labels.dtype.kind == "f":
        is_whole = np.isfinite(labels) & (labels == labels.round())
        if not is_whole.all():
            row = is_whole.argmin()
            raise UserError(
                f"{source} has {labels[row]} in row {row}, which is not a class. To predict "
                "numbers, set dataset.target=y."
            )
        labels = labels.astype(np.int64)
    return labels.astype(str)
