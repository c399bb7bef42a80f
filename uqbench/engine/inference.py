"""The torch module that takes a model's inputs to its predictions, and its file, model.pt."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Preprocessing, StoredTask, Task
from uqbench.core.forecast import Forecast
from uqbench.core.image_backbone import ImageBackbone
from uqbench.core.likelihoods import default_likelihood
from uqbench.core.method import Blueprint, Method, Predictor
from uqbench.core.network import Backbone
from uqbench.core.originals import Originals, link_originals
from uqbench.core.prediction import Prediction
from uqbench.core.rejection import OnRejection
from uqbench.engine.batches import Batches, Scaling, as_tensor, prediction_batch_size
from uqbench.engine.cache import load_state, snapshot
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.encoder_file import EncoderFile
from uqbench.engine.image_stem import ImageStem
from uqbench.engine.prepared import Stem, task_after_stem
from uqbench.engine.text_stem import TextStem
from uqbench.maths.precision import to_device
from uqbench.posthoc.unfamiliarity import Unfamiliarity
from uqbench.results.record import ENCODER_FILE
from uqbench.runtime.table import Table
from uqbench.runtime.text_embedding import truncation_notice
from uqbench.runtime.thresholds import UNFAMILIARITY, Thresholds
from uqbench.system.notice import Notice
from uqbench.system.progress import progress_bar

_PROGRESS_DELAY_SECONDS = 2
# With many classes, a sampling method would take minutes over a whole batch.
_MAX_OUTPUTS_PER_CALL = 2**18
_MIN_ROWS_PER_CALL = 16
_LATENCY_BATCH_SIZE = 256
_LATENCY_MAX_REPEATS = 7
_LATENCY_MAX_SECONDS = 0.3


class Checkpoint(TypedDict):
    """The content of model.pt: tensors and plain data, which load without running any code."""

    task: StoredTask
    preprocessing: dict[str, Any]  # the fields of a `Preprocessing`
    thresholds: Mapping[str, object] | None  # as `Thresholds.to_dict` gives them
    divides_entropy: bool
    state: dict[str, Tensor]


def read_checkpoint(file: Path) -> Checkpoint:
    return torch.load(file, map_location="cpu", weights_only=True)


def restore_task(checkpoint: Checkpoint) -> Task:
    """Return the task that a checkpoint's model was fitted to."""
    return Task.restore(checkpoint["task"], Preprocessing(**checkpoint["preprocessing"]))


class InferenceModule(nn.Module):
    """A fitted predictor with all that surrounds it: the scaling, any stem, and the unfamiliarity.

    It takes inputs as a `Split` holds them, and predicts a target in that target's own units.
    """

    def __init__(
        self,
        stem: Stem | None,
        predictor: Predictor,
        task: Task,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.stem = stem if stem is not None else nn.Identity()
        self.predictor = predictor
        self.task = task
        self.preprocessing = preprocessing
        self.device = device
        self.scaling = Scaling(preprocessing, device)
        self.unfamiliarity: nn.Module | None = None  # a score of the stem's outputs
        self.divides_entropy = True  # see `Prediction.with_entropy_decomposed`
        to_device(self, device).eval()

    @classmethod
    def restore(
        cls,
        checkpoint: Checkpoint,
        method: Method,
        backbone: Backbone,
        device: torch.device,
        encoder: EncoderFile | None = None,
    ) -> Self:
        """Rebuild the module that `save` stored. One with a stem needs its `encoder`."""
        task = restore_task(checkpoint)
        stem: Stem | None = None
        if encoder and isinstance(backbone, ImageBackbone):
            stem = ImageStem(backbone, task, encoder)
        elif encoder:
            stem = TextStem(backbone, encoder)
        with random_stream(0, device):
            predictor = method.rebuild(Blueprint(task_after_stem(stem, task), backbone, n_val=0))
        module = cls(stem, predictor, task, Preprocessing(**checkpoint["preprocessing"]), device)
        if any(key.startswith("unfamiliarity.") for key in checkpoint["state"]):
            module.unfamiliarity = Unfamiliarity()
        load_state(module, checkpoint["state"])
        module.divides_entropy = checkpoint["divides_entropy"]
        return to_device(module, device)

    def save(self, file: Path, thresholds: Thresholds | None = None) -> None:
        """Write the module and any thresholds to `file`, and any frozen encoder beside it."""
        checkpoint = Checkpoint(
            task=self.task.as_plain_data(),
            preprocessing=asdict(self.preprocessing),
            thresholds=thresholds.to_dict() if thresholds else None,
            divides_entropy=self.divides_entropy,
            state=snapshot(self),
        )
        # Given a path, torch would hide a full disk behind its own error.
        with file.open("wb") as stream:
            torch.save(checkpoint, stream)
        if isinstance(self.stem, Stem):
            self.stem.file.save(file.with_name(ENCODER_FILE))

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        """Predict one batch with tensor operations alone, as an exported graph needs."""
        return self._predict_features(self.stem(self.scaling(inputs))).in_units_of(self.task)

    @torch.no_grad()
    def predict(
        self,
        inputs: np.ndarray,
        note: Callable[[Notice], object] = lambda _: None,
        raw: Table | None = None,
        on_rejection: OnRejection | None = None,
    ) -> Prediction | Forecast:
        """Predict any number of inputs, with the `raw` columns that they encode.

        `note` is called with a notice if any text was truncated. A row that a user's estimator
        rejects goes to `on_rejection`, and has NaN for its outputs.
        """
        if isinstance(self.stem, TextStem):
            embeddings, is_cut = self.stem.embed(inputs, self.device)
            if is_cut.any():
                note(truncation_notice(int(is_cut.sum()), f"the {len(inputs):,} texts"))
            size = prediction_batch_size(embeddings.shape[1:], self.device)
            batches = (batch.to(self.device) for batch in as_tensor(embeddings).split(size))
        else:
            size = prediction_batch_size(self.task.input_shape, self.device)
            batches = (
                self.stem(self.scaling(as_tensor(inputs[start : start + size])))
                for start in range(0, len(inputs), size)
            )
        return self._predict_all(batches, len(inputs), Originals.of(inputs, raw, on_rejection))

    @torch.no_grad()
    def predict_batches(self, batches: Batches) -> Prediction | Forecast:
        """Predict batches that have already been through the stem."""
        features = (inputs for inputs, _ in batches.ordered())
        return self._predict_all(features, len(batches), batches.originals)

    def latency_ms(self, inputs: np.ndarray, raw: Table | None = None) -> float:
        """Return the median milliseconds per input of one batch, through every layer."""
        if isinstance(self.stem, ImageStem):  # it was timed once, since a batch takes seconds
            features = torch.zeros(min(len(inputs), _LATENCY_BATCH_SIZE), self.stem.size["width"])
            features = features.to(self.device)
            with torch.no_grad():
                seconds = self._median_seconds(
                    lambda: self._predict_all([features], len(features), None)
                )
            return 1000 * (self.stem.size["seconds_per_image"] + seconds / len(features))
        size = min(_LATENCY_BATCH_SIZE, prediction_batch_size(self.task.input_shape, self.device))
        inputs = inputs[:size]
        if raw is not None:
            raw = raw.take(slice(len(inputs)))
        return 1000 * self._median_seconds(lambda: self.predict(inputs, raw=raw)) / len(inputs)

    def _median_seconds(self, work: Callable[[], object]) -> float:
        seconds: list[float] = []
        while len(seconds) < _LATENCY_MAX_REPEATS and sum(seconds) < _LATENCY_MAX_SECONDS:
            started = clock(self.device)
            work()
            seconds.append(clock(self.device) - started)
        return statistics.median(seconds)

    def parameter_count(self) -> int:
        """Return the number of weights, with those of a frozen encoder."""
        n_frozen = self.stem.n_weights if isinstance(self.stem, Stem) else 0
        return n_frozen + sum(parameter.numel() for parameter in self.parameters())

    def _predict_all(
        self, batches: Iterable[Tensor], n_rows: int, originals: Originals | None
    ) -> Prediction | Forecast:
        """Predict batches of the stem's outputs, and join the predictions."""
        n_outputs = default_likelihood(self.task).outputs
        rows_per_call = max(_MAX_OUTPUTS_PER_CALL // n_outputs, _MIN_ROWS_PER_CALL)
        predictions: list[Any] = []  # all of one type, which only the predictor knows
        start = 0
        bar = progress_bar("predicting", n_rows, delay=_PROGRESS_DELAY_SECONDS)
        with random_stream(0, self.device), bar:
            for batch in batches:
                for features in batch.split(rows_per_call):
                    end = start + len(features)
                    if originals is not None:
                        link_originals(features, originals.take(slice(start, end)))
                    predictions.append(self._predict_features(features))
                    bar.update(len(features))
                    start = end
        return type(predictions[0]).concatenate(predictions).in_units_of(self.task)

    def _predict_features(self, features: Tensor) -> Prediction | Forecast:
        prediction = self.predictor(features)
        if self.divides_entropy and isinstance(prediction, Prediction):
            prediction = prediction.with_entropy_decomposed()
        if self.unfamiliarity is None:
            return prediction
        return prediction.with_scores(**{UNFAMILIARITY: self.unfamiliarity(features)})
