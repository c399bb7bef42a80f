"""A data set as the network sees it: scaled, or passed once through a frozen stem."""

import copy
import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Data, Preprocessing, Split, Task
from uqbench.core.image_backbone import ImageBackbone
from uqbench.core.method import Blueprint
from uqbench.core.network import Backbone
from uqbench.core.originals import Originals
from uqbench.core.roles import Role
from uqbench.core.splitting import Fold, cross_fitting_folds, row_order, split_val_and_cal
from uqbench.core.stage import Trainer
from uqbench.engine.batches import Batches, Scaling
from uqbench.engine.cache import Cache
from uqbench.engine.devices import clock, gpu_memory_bytes, random_stream
from uqbench.engine.encoder_file import EncoderFile
from uqbench.engine.image_features import FeaturesEntry, image_features
from uqbench.engine.image_stem import ImageStem
from uqbench.engine.keys import encoder_key, unfamiliarity_key
from uqbench.engine.rows_cache import by_example
from uqbench.engine.text_stem import TextStem
from uqbench.maths.precision import to_device
from uqbench.posthoc.unfamiliarity import Unfamiliarity
from uqbench.runtime.text_embedding import join_with_columns, truncation_notice
from uqbench.system.fingerprint import digest_array
from uqbench.system.notice import Notice

_VAL_SHARE_OF_A_FOLD = 0.1
# A fit to fewer rows finds the others less familiar, which lowers the rate of false alarms. Four
# folds in place of eight lower it by 0.5 points on 1,000 rows, 0.2 on 1,500 and 0.1 on more.
_ROWS_FOR_FEW_FOLDS = 1500
_FEW_FOLDS, _MANY_FOLDS = 4, 8
# The unfamiliarity is fitted to a sample of about this many values, within limits on its rows.
_UNFAMILIARITY_VALUES = 5_000_000
_MIN_UNFAMILIARITY_ROWS, _MAX_UNFAMILIARITY_ROWS = 4096, 50_000


Stem = TextStem | ImageStem


class EmbeddingsEntry(FeaturesEntry):
    """A text encoder's outputs, as the cache keeps them."""

    is_cut: Tensor  # [N], whether the text was too long to be read whole


class PreparedData:
    """Data with what every fit to them shares: the backbone's stem, the cache and the device.

    `task` describes the network's inputs, which behind a stem are that stem's outputs.
    """

    def __init__(self, data: Data, backbone: Backbone, cache: Cache, device: torch.device) -> None:
        self.data = data
        self.backbone = backbone
        self.cache = cache
        self.device = device
        self.remarks = backbone.inspect(data)
        self.stem: Stem | None = None
        if data.modality == "text":
            self.stem = self._text_stem()
        elif isinstance(backbone, ImageBackbone) and backbone.has_stem:
            self.stem = ImageStem.cached(backbone, data.task, cache, device)
        self.task = task_after_stem(self.stem, data.task)
        self._set_scalings()
        self.stem_seconds: dict[str, float] = {}  # what each split's features first cost
        self.warnings: list[Notice] = []

    def _set_scalings(self) -> None:
        target = self.data.task.target
        self.scaling = Scaling(self.data.preprocessing, self.device, target)
        self.feature_scaling = Scaling(Preprocessing(), self.device, target)  # only of labels

    @cached_property
    def seen(self) -> dict[str, Batches]:
        """The batches of the splits that a method may see."""
        return {name: self.batches(name, split) for name, split in self.data.seen.items()}

    def folds(self, count: int) -> list[Fold]:
        return cross_fitting_folds(self.data.splits["train"], count)

    def training_on(self, rows: np.ndarray) -> "PreparedData":
        """Return a copy with only these training rows, but with the same task and stem.

        Where the data have no validation split, some of the rows become one.
        """
        splits = {"train": self.data.splits["train"].take(rows), "val": self.data.seen["val"]}
        if not len(splits["val"]):
            splits = split_val_and_cal(splits["train"], {"val": _VAL_SHARE_OF_A_FOLD}, seed=0)
        subset = self._copy_with(replace(self.data, splits=splits))
        subset.stem_seconds = {}
        subset.warnings = []
        return subset

    def with_data(self, data: Data) -> "PreparedData":
        """Return a copy with other rows or another scale, their own task, and the same stem."""
        other = self._copy_with(data)
        other.task = task_after_stem(self.stem, data.task)
        other._set_scalings()
        return other

    def _copy_with(self, data: Data) -> "PreparedData":
        other = copy.copy(self)
        other.data = data
        vars(other).pop("seen", None)
        return other

    def blueprint(self, trainer: Trainer) -> Blueprint:
        n_val = len(self.data.seen["val"])
        stops_early = trainer.epochs == "best"
        return Blueprint(
            self.task, self.backbone, n_val, gpu_memory_bytes(self.device), stops_early
        )

    def batches(self, name: str, split: Split) -> Batches:
        """Return any split as the network takes it. A stem's time is billed under `name`."""
        if self.stem is None:
            augmentation = self.data.augmentation if split.role is Role.TRAIN else None
            batches = Batches.of(split, self.scaling, augmentation)
        else:
            features = self._stem_features(self.stem, name, split)
            batches = Batches.of(replace(split, inputs=features), self.feature_scaling)
        return replace(batches, originals=self.originals(split))

    def originals(self, split: Split) -> Originals | None:
        """Return the raw rows for a user's estimator, or None if it gets features or pixels."""
        modality = self.data.modality
        if modality == "text" or (modality == "vector" and self.stem is None):
            return Originals.of(split.inputs, split.raw)
        return None

    def unfamiliarity(self, rows: np.ndarray | None = None) -> nn.Module:
        """Fit the unfamiliarity score to the training inputs, or to just these rows of them."""
        train = self.seen["train"]
        embedding_width = self.task.input_shape[0] - self.data.task.input_shape[0]
        # A text's embedding stands before the table's columns.
        one_hot = [(embedding_width + a, embedding_width + b) for a, b in self.data.one_hot]
        affordable = _UNFAMILIARITY_VALUES // math.prod(self.task.input_shape)
        size = min(max(affordable, _MIN_UNFAMILIARITY_ROWS), _MAX_UNFAMILIARITY_ROWS)
        candidates = torch.arange(len(train)) if rows is None else torch.from_numpy(rows)
        with random_stream(0, torch.device("cpu")):
            sample = train.take(candidates[torch.randperm(len(candidates))[:size]])
            score = Unfamiliarity()
            score.fit(
                sample.ordered(),
                one_hot,
                self.data.modality == "text",
                self.data.n_auxiliary_inputs,
            )
            return to_device(score, self.device).eval()

    @cached_property
    def unfamiliarity_out_of_fold(self) -> Tensor:
        """The unfamiliarity of the scored training rows, each from a fit that has not seen it."""
        has_many_rows = len(self.data.splits["train"]) >= _ROWS_FOR_FEW_FOLDS
        folds = self.folds(_FEW_FOLDS if has_many_rows else _MANY_FOLDS)

        def compute() -> dict[str, Tensor]:
            values = []
            for fold in folds:
                score = self.unfamiliarity(fold.train)
                scored = self.seen["train"].take(fold.scored)
                values += [score(inputs).cpu() for inputs, _ in scored.ordered()]
            return {"values": torch.cat(values)[row_order(folds)]}

        key = unfamiliarity_key(folds, self.backbone, self.data)
        entry, _ = self.cache.get("features", key, compute)
        return entry["values"]

    def _stem_features(self, stem: Stem, name: str, split: Split) -> np.ndarray:
        if not len(split):
            return np.empty((0, *self.task.input_shape), np.float32)
        if isinstance(stem, TextStem):
            return self._text_features(stem, name, split)
        assert isinstance(self.backbone, ImageBackbone)
        entry = image_features(self.backbone, self.data, split, name, self.cache, self.device)
        self.stem_seconds[name] = entry["seconds"]
        return entry["features"].numpy()

    def _text_features(self, stem: TextStem, name: str, split: Split) -> np.ndarray:
        """Return the texts' embeddings, followed by the table's other columns."""
        texts = split.inputs["text"]

        def compute(rows: np.ndarray) -> EmbeddingsEntry:
            started = clock(self.device)
            vectors, is_cut = stem.encoder.embed(texts[rows].tolist(), self.device)
            return EmbeddingsEntry(
                features=torch.from_numpy(vectors),
                is_cut=torch.from_numpy(is_cut),
                seconds=clock(self.device) - started,
            )

        contents = (text.encode(errors="replace") for text in texts)
        key = encoder_key(self.backbone, stem.file.checksum)
        entry = by_example(self.cache, key, contents, compute)
        self.stem_seconds[name] = entry["seconds"]
        n_cut = int(entry["is_cut"].sum())
        if n_cut and split.role is Role.TRAIN:
            warning = truncation_notice(n_cut, f"the {len(split):,} training texts")
            self.warnings.append(Notice.of(warning))
        return join_with_columns(entry["features"].numpy(), split.inputs)

    def _text_stem(self) -> TextStem:
        """Return the text encoder, which is fitted or fetched unless the cache has it."""
        texts = self.data.splits["train"].inputs["text"]
        backbone = self.backbone
        key = encoder_key(backbone, backbone.text_encoder_identity(digest_array(texts)))
        file = EncoderFile.cached(
            self.cache, key, lambda: backbone.text_encoder_state(texts.tolist())
        )
        return TextStem(backbone, file)


def task_after_stem(stem: Stem | None, task: Task) -> Task:
    """Return the task that remains for the network behind a stem."""
    if stem is None:
        return task
    if isinstance(stem, TextStem):
        width = stem.encoder.width + task.input_shape[0]
        return replace(task, input_shape=(width,), modality="vector")
    width, blocks = stem.size["width"], stem.size["block_widths"]
    return replace(task, input_shape=(width,), modality="vector", bins=None, feature_blocks=blocks)


@torch.no_grad()
def timed_features(encoder: nn.Module, batches: Batches, width: int) -> FeaturesEntry:
    """Return an encoder's outputs for all rows, on the CPU, and the seconds that they took."""
    device = batches.labels.device
    started = clock(device)
    features = torch.empty(len(batches), width, device=device)
    start = 0
    for inputs, _ in batches.ordered():
        features[start : start + len(inputs)] = encoder(inputs)
        start += len(inputs)
    return FeaturesEntry(features=features.cpu(), seconds=clock(device) - started)
