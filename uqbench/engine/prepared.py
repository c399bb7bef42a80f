"""Splits as the network sees them: scaled, or passed once through a frozen stem."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Data, Preprocessing, Split, Task
from uqbench.core.method import Blueprint
from uqbench.core.network import Backbone
from uqbench.core.originals import Originals
from uqbench.core.roles import Role
from uqbench.core.splitting import Fold, folds_of, row_order, split_rest
from uqbench.core.stage import Trainer
from uqbench.engine.batches import Batches, Scaling
from uqbench.engine.cache import Cache, Entry
from uqbench.engine.devices import clock, memory, random_stream
from uqbench.engine.keys import stem_key, text_key, unfamiliarity_key
from uqbench.engine.rows_cache import by_example
from uqbench.engine.text_stem import TextStem
from uqbench.maths.precision import place
from uqbench.posthoc.unfamiliarity import Unfamiliarity
from uqbench.runtime.texts import about_cut_texts, beside_columns
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest_array
from uqbench.system.terminal import say

_SCORED_VALUES, _SCORED_ROWS = 5_000_000, (4096, 50_000)
_UNFAMILIARITY_FOLDS = 8
_VAL_OF_A_FOLD = 0.1
_MOST_FOLDS_IN_TIME = 4  # errors grow with the time since training, which short periods hide


class PreparedData:
    def __init__(self, data: Data, backbone: Backbone, cache: Cache, device: torch.device) -> None:
        self.data, self.backbone, self.cache, self.device = data, backbone, cache, device
        self.scaling = Scaling(data.preprocessing, device, data.task.target)
        self.unscaled = Scaling(Preprocessing(), device, data.task.target)
        self.remarks = backbone.inspect(data)
        is_text = data.modality == "text"
        self.stem = self._text_stem() if is_text else backbone.stem(data.task, with_weights=True)
        self.task = task_behind(self.stem, data.task)
        if self.stem is not None:
            self.stem.to(device)
        self.stem_seconds: dict[str, float] = {}  # what each split's features first cost
        self.warnings: list[str] = []

    @cached_property
    def seen(self) -> dict[str, Batches]:
        """The splits that a method may see."""
        return {name: self.batches(name, split) for name, split in self.data.seen.items()}

    def folds(self, count: int) -> list[Fold]:
        train = self.data.splits["train"]
        if train.times is not None:
            count = min(count, _MOST_FOLDS_IN_TIME)
        folds = [fold for fold in folds_of(train, count) if len(fold.scored)]
        if not (folds and len(folds[0].train)):
            raise UserError("Folds need training examples of at least two groups or times.")
        return folds

    def training_on(self, rows: np.ndarray) -> "PreparedData":
        """With the same task and stem. Without a validation split, some of the rows become one."""
        splits = {"train": self.data.splits["train"].take(rows), "val": self.data.seen["val"]}
        if not len(splits["val"]):
            splits = split_rest(splits["train"], {"val": _VAL_OF_A_FOLD}, seed=0)
        fewer = copy.copy(self)
        fewer.data, fewer.stem_seconds, fewer.warnings = replace(self.data, splits=splits), {}, []
        vars(fewer).pop("seen", None)
        return fewer

    def with_data(self, data: Data) -> "PreparedData":
        """With the same stem, and the task that these rows and this scale give."""
        other, target = copy.copy(self), data.task.target
        other.data, other.task = data, task_behind(self.stem, data.task)
        other.scaling = Scaling(data.preprocessing, self.device, target)
        other.unscaled = Scaling(Preprocessing(), self.device, target)
        vars(other).pop("seen", None)
        return other

    def blueprint(self, trainer: Trainer) -> Blueprint:
        n_val, stops_early = len(self.data.seen["val"]), trainer.epochs == "best"
        return Blueprint(self.task, self.backbone, n_val, memory(self.device), stops_early)

    def batches(self, name: str, split: Split) -> Batches:
        return replace(self._encoded(name, split), originals=self.originals(split))

    def originals(self, split: Split) -> Originals | None:
        """Behind any stem but that of texts, and for images, an estimator gets the features."""
        modality = self.data.modality
        if modality == "text" or (modality == "vector" and self.stem is None):
            return Originals.of(split.inputs, split.raw)
        return None

    def _encoded(self, name: str, split: Split) -> Batches:
        if self.stem is None:
            augmentation = self.data.augmentation if split.role is Role.TRAIN else None
            return Batches.of(split, self.scaling, augmentation)
        features = np.empty((0, *self.task.input_shape), np.float32)
        if len(split):
            encode = self._of_texts if isinstance(self.stem, TextStem) else self._of_images
            features, self.stem_seconds[name] = encode(self.stem, name, split)
        return Batches.of(replace(split, inputs=features), self.unscaled)

    def unfamiliarity(self, rows: np.ndarray | None = None) -> nn.Module:
        """Fitted to the training inputs alone, or these of them, and alike for every method."""
        train, shape = self.seen["train"], self.task.input_shape
        start = shape[0] - self.data.task.input_shape[0]  # a text comes before its columns
        spans = [(start + first, start + end) for first, end in self.data.one_hot]
        most = min(_SCORED_VALUES // math.prod(shape), _SCORED_ROWS[1])
        among = torch.arange(len(train)) if rows is None else torch.from_numpy(rows)
        with random_stream(0, torch.device("cpu")):
            sample = train.take(among[torch.randperm(len(among))[: max(most, _SCORED_ROWS[0])]])
            score = Unfamiliarity()
            score.fit(sample.ordered(), spans, self.data.modality == "text", self.data.n_aside)
            return place(score, self.device).eval()

    @cached_property
    def unfamiliarity_out_of_fold(self) -> Tensor:
        """Of the scored training rows, in their order."""

        def compute() -> Entry:
            folds, values = self.folds(_UNFAMILIARITY_FOLDS), list[Tensor]()
            for fold in folds:
                score, scored = self.unfamiliarity(fold.train), self.seen["train"].take(fold.scored)
                values += [score(inputs).cpu() for inputs, _ in scored.ordered()]
            return {"values": torch.cat(values)[row_order(folds)]}

        key = unfamiliarity_key(self.folds(_UNFAMILIARITY_FOLDS), self.backbone, self.data)
        return self.cache.get("features", key, compute)[0]["values"]

    def _of_images(self, stem: Any, name: str, split: Split) -> tuple[np.ndarray, float]:
        def compute(rows: np.ndarray) -> Entry:
            say(f"Computing the frozen features of {name} ({len(rows):,} inputs).")
            batches = Batches.of(
                split if len(rows) == len(split) else split.take(rows), self.scaling
            )
            return timed_features(stem, batches, self.task.input_shape[0])

        contents = (row.tobytes() for row in split.inputs)
        entry = by_example(self.cache, stem_key(self.backbone, self.data), contents, compute)
        return entry["features"].numpy(), entry["seconds"]

    def _of_texts(self, stem: Any, name: str, split: Split) -> tuple[np.ndarray, float]:
        def compute(rows: np.ndarray) -> Entry:
            started = clock(self.device)
            vectors, is_cut = map(
                torch.from_numpy, stem.encoder.embed(texts[rows].tolist(), self.device)
            )
            return {"features": vectors, "is_cut": is_cut, "seconds": clock(self.device) - started}

        texts = split.inputs["text"]
        contents = (text.encode(errors="replace") for text in texts)
        entry = by_example(self.cache, text_key(self.backbone, stem.checksum), contents, compute)
        if split.role is Role.TRAIN and (count := int(entry["is_cut"].sum())):
            self.warnings.append(about_cut_texts(count, f"the {len(split):,} training texts"))
        return beside_columns(entry["features"].numpy(), split.inputs), entry["seconds"]

    def _text_stem(self) -> TextStem:
        texts = self.data.splits["train"].inputs["text"]
        key = text_key(self.backbone, self.backbone.text_encoder_identity(digest_array(texts)))
        # Not the invocation's cache: with force=true, its id would change the file's checksum.
        cache = self.cache.without_refresh()
        cache.get("encoders", key, lambda: self.backbone.text_encoder_state(texts.tolist()))
        content = cache.content("encoders", key)
        assert content is not None
        return TextStem(self.backbone, content)


def task_behind(stem: nn.Module | None, task: Task) -> Task:
    """The task that remains for the network. Puts the stem in eval mode for good."""
    if stem is None:
        return task
    if isinstance(stem, TextStem):
        return replace(
            task, input_shape=(stem.encoder.width + task.input_shape[0],), modality="vector"
        )
    with torch.no_grad():
        output = stem.eval().requires_grad_(False)(torch.zeros(1, *task.input_shape))
    return replace(task, input_shape=tuple(output.shape[1:]), modality="vector", bins=None)


@torch.no_grad()
def timed_features(encoder: nn.Module, batches: Batches, width: int) -> Entry:
    device = batches.labels.device
    started = clock(device)
    features: Tensor = torch.empty(len(batches), width, device=device)
    done = 0
    for inputs, _ in batches.ordered():
        features[done : done + len(inputs)] = encoder(inputs)
        done += len(inputs)
    return {"features": features.cpu(), "seconds": clock(device) - started}
