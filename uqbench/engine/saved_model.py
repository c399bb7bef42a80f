"""A fitted model from stored inputs to predictions, and its file."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Preprocessing, Target, Task
from uqbench.core.forecast import Forecast
from uqbench.core.likelihoods import likelihood_of
from uqbench.core.method import Blueprint, Method, Predictor
from uqbench.core.network import Backbone
from uqbench.core.originals import Originals, link
from uqbench.core.prediction import Prediction
from uqbench.core.rejection import OnRejection
from uqbench.engine.batches import Batches, Scaling, as_tensor, prediction_batch_size
from uqbench.engine.cache import load_state, snapshot
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.prepared import task_behind
from uqbench.engine.text_stem import ENCODER_FILE, TextStem
from uqbench.maths.precision import place
from uqbench.posthoc.unfamiliarity import Unfamiliarity
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.runtime.texts import about_cut_texts
from uqbench.system.progress import progress_bar

_QUIET_SECONDS = 2
_OUTPUTS_AT_ONCE = 2**18
_LATENCY_BATCH = 256
_LATENCY_REPEATS = 7
_LATENCY_SECONDS = 0.3


class SavedModel(nn.Module):
    def __init__(
        self,
        stem: nn.Module | None,
        predictor: Predictor,
        task: Task,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.stem = stem if stem is not None else nn.Identity()
        self.predictor = predictor
        self.task, self.preprocessing, self.device = task, preprocessing, device
        self.scaling = Scaling(preprocessing, device)
        self.unfamiliarity: nn.Module | None = None  # a score of the inputs behind the stem
        self.thresholds: Mapping[str, Any] | None = None
        self.divides_entropy = True  # false up to format 2, whose scores stay as they were stored
        place(self, device).eval()

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        """Of one batch, with tensors alone, as an exported graph needs it."""
        return self._scored(self.stem(self.scaling(inputs))).in_units_of(self.task)

    def _scored(self, features: Tensor) -> Prediction | Forecast:
        prediction = self.predictor(features)
        if self.divides_entropy and isinstance(prediction, Prediction):
            prediction = prediction.with_entropy_divided()
        if self.unfamiliarity is None:
            return prediction
        return prediction.with_scores(**{UNFAMILIARITY: self.unfamiliarity(features)})

    @torch.no_grad()
    def predict(
        self,
        inputs: np.ndarray,
        note: Callable[[str], object] = lambda _: None,
        raw: RawColumns | None = None,
        on_rejection: OnRejection | None = None,
    ) -> Prediction | Forecast:
        """Predict from inputs and raw columns as a `Split` holds them.

        A row that a user's estimator rejects goes to `on_rejection`, and has NaN for its outputs.
        """
        count, originals = len(inputs), Originals.of(inputs, raw, on_rejection)
        if isinstance(self.stem, TextStem):
            features, is_cut = self.stem.embed(inputs, self.device)
            if is_cut.any():
                note(about_cut_texts(int(is_cut.sum()), f"the {len(inputs):,} texts"))
            parts = as_tensor(features).split(
                prediction_batch_size(features.shape[1:], self.device)
            )
            return self._predicted((part.to(self.device) for part in parts), count, originals)
        size = prediction_batch_size(self.task.input_shape, self.device)
        batches = (as_tensor(inputs[start : start + size]) for start in range(0, len(inputs), size))
        return self._predicted(
            (self.stem(self.scaling(batch)) for batch in batches), count, originals
        )

    @torch.no_grad()
    def predict_batches(self, batches: Batches) -> Prediction | Forecast:
        """From batches that have already been through the stem."""
        return self._predicted(
            (inputs for inputs, _ in batches.ordered()), len(batches), batches.originals
        )

    def _predicted(
        self, batches: Iterable[Tensor], count: int, originals: Originals | None
    ) -> Prediction | Forecast:
        parts: list[Any] = []
        done = 0
        bar = progress_bar("predicting", count, delay=_QUIET_SECONDS)
        with random_stream(0, self.device), bar:
            for batch in batches:
                # With many classes, a sampling method takes minutes over a whole batch.
                for part in batch.split(
                    max(_OUTPUTS_AT_ONCE // likelihood_of(self.task).outputs, 16)
                ):
                    rows, done = slice(done, done + len(part)), done + len(part)
                    parts.append(self._scored(link(part, originals and originals.take(rows))))
                    bar.update(len(part))
        return type(parts[0]).concatenate(parts).in_units_of(self.task)

    def latency_ms(self, inputs: np.ndarray, raw: RawColumns | None = None) -> float:
        """Median milliseconds per input for one batch, through every layer and no cache."""
        inputs = inputs[
            : min(_LATENCY_BATCH, prediction_batch_size(self.task.input_shape, self.device))
        ]
        raw = raw and raw.take(slice(len(inputs)))
        seconds: list[float] = []
        while len(seconds) < _LATENCY_REPEATS and sum(seconds) < _LATENCY_SECONDS:
            started = clock(self.device)
            self.predict(inputs, raw=raw)
            seconds.append(clock(self.device) - started)
        return 1000 * statistics.median(seconds) / len(inputs)

    def parameter_count(self) -> int:
        frozen = self.stem.encoder.parameters if isinstance(self.stem, TextStem) else 0
        return frozen + sum(parameter.numel() for parameter in self.parameters())

    def save(self, file: Path) -> None:
        saved = {
            "task": {
                k: v for k, v in asdict(self.task).items() if k not in ("table", "label_is_text")
            },
            "preprocessing": asdict(self.preprocessing),
            "thresholds": self.thresholds,
            "divides_entropy": self.divides_entropy,
            "state": snapshot(self),
        }
        # Given a path, torch would hide a full disk behind its own error.
        with file.open("wb") as stream:
            torch.save(saved, stream)
        if isinstance(self.stem, TextStem):
            self.stem.save_beside(file)

    @classmethod
    def load(
        cls, file: Path, method: Method, backbone: Backbone, device: torch.device
    ) -> "SavedModel":
        saved: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
        # Release 951dc97 stored no modality, and knew only these two.
        implied = "image" if len(saved["task"]["input_shape"]) == 3 else "vector"
        target = Target(**stored) if (stored := saved["task"].get("target")) else None
        table = saved["preprocessing"]["reading"].get("table")
        task = Task(**{"modality": implied, **saved["task"], "target": target, "table": table})
        with random_stream(0, device):
            stem = backbone.stem(task, with_weights=False)
            if task.modality == "text":
                stem = TextStem(backbone, file.with_name(ENCODER_FILE))
            predictor = method.rebuild(Blueprint(task_behind(stem, task), backbone, n_val=0))
        model = cls(stem, predictor, task, Preprocessing(**saved["preprocessing"]), device)
        if any(key.startswith("unfamiliarity.") for key in saved["state"]):  # from format 2 on
            model.unfamiliarity = Unfamiliarity()
        load_state(model, saved["state"])
        model.thresholds = saved["thresholds"]
        model.divides_entropy = saved.get("divides_entropy", False)
        return place(model, device)


def copy_with_thresholds(source: Path, target: Path, thresholds: Mapping[str, Any] | None) -> None:
    saved = torch.load(source, map_location="cpu", weights_only=True)
    with target.open("wb") as stream:
        torch.save(saved | {"thresholds": thresholds}, stream)
