"""The context that methods are fitted in: it trains or reuses networks, and logs what they cost."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NotRequired, TypedDict, TypeVar, cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from uqbench.core.data import Augmentation, Task
from uqbench.core.history import Epoch
from uqbench.core.learner import Examples, ExamplesWithOriginals, Learned, Learner, State
from uqbench.core.method import Blueprint, Seen, Trained
from uqbench.core.network import Network, has_weights
from uqbench.core.splitting import Fold
from uqbench.core.stage import Batch, Stage, Trainer
from uqbench.engine.autocast import Autocast, has_wide_convolutions, quickest_precision
from uqbench.engine.batches import Batches
from uqbench.engine.cache import load_state, snapshot
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.keys import learner_key, network_key
from uqbench.engine.loop import Loop, TrainingState
from uqbench.engine.prepared import FeaturesEntry, PreparedData, timed_features
from uqbench.maths.precision import to_device
from uqbench.results.record import StageCost
from uqbench.system.files import remove_leftovers
from uqbench.system.fingerprint import derive_seed, digest, digest_array
from uqbench.system.notice import Notice

_FITTING_BATCH_SIZE = 64  # of the inputs that a backbone fits its fixed layers to


class TrainingEntry(TypedDict):
    """What the cache keeps of any training, besides the model itself."""

    history: list[Epoch]
    seconds: float
    device: str
    threads: int
    precision: NotRequired[str]  # of a network's encoder


class NetworkEntry(TrainingEntry):
    """A trained stage, as the cache keeps it."""

    state: State
    encoder_key: str  # the key of the last stage that trained this encoder
    encoder_weights: str  # a hash of them


class LearnerEntry(TrainingEntry):
    """A learner's `Learned`, as the cache keeps it."""

    states: list[State]
    outputs: Tensor
    found: dict[str, object]  # the fitted values, for run.json


_EntryT = TypeVar("_EntryT", bound=TrainingEntry)


@dataclass
class FitLog:
    """All that one fit reports besides its predictor.

    Reused work is billed at what it first cost, so a warm cache flatters no method.
    """

    on_epoch: Callable[[Epoch], None] = lambda _: None
    stages: list[StageCost] = field(default_factory=list)
    history: list[Epoch] = field(default_factory=list)
    fitted: dict[str, object] = field(default_factory=dict)  # what `ctx.note` was given
    warnings: list[Notice] = field(default_factory=list)
    feature_seconds: float = 0.0  # what the features that the method asked for first cost
    engine_seconds: float = 0.0  # the wall time of cached work, whose first cost is billed instead

    @contextmanager
    def in_engine(self, device: torch.device) -> Iterator[None]:
        """Add a block's time to `engine_seconds`. A block within another counts only once."""
        before = self.engine_seconds
        started = clock(device)
        yield
        self.engine_seconds = before + clock(device) - started


@dataclass(frozen=True)
class RunContext:
    """The `Context` of a real fit. That protocol documents the public methods."""

    prepared: PreparedData
    trainer: Trainer
    seed: int
    log: FitLog
    prefix: str = ""  # tells members apart in the history and in fitted values

    @cached_property
    def blueprint(self) -> Blueprint:
        return self.prepared.blueprint(self.trainer)

    @property
    def task(self) -> Task:
        return self.prepared.task

    @property
    def device(self) -> torch.device:
        return self.prepared.device

    def member(self, index: int, consecutive: bool = False) -> "RunContext":
        if consecutive or index == 0:
            seed = self.seed + index
        else:
            seed = derive_seed("member", self.seed, index)
        return replace(self, seed=seed).with_log_prefix(f"member{index}")

    def with_log_prefix(self, name: str) -> "RunContext":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def batches(self, split: Seen, as_in_training: bool = False) -> Iterator[Batch]:
        batches = self.prepared.seen[split]
        if as_in_training:
            return batches.shuffled(
                self.trainer.batch_size_for(len(batches)),
                self.trainer.steps_per_epoch(len(batches)),
            )
        return batches.ordered()

    def folds(self, count: int) -> list[Fold]:
        return self.prepared.folds(count)

    def fold(self, index: int, count: int) -> "RunContext":
        # All folds keep the task, which the whole data decide, so those are part of the seed.
        seed = derive_seed("bag", self.seed, index, self.prepared.data.training_fingerprint)
        training_rows = [fold.train for fold in self.folds(count)]
        training_rows.append(np.arange(self.task.n_train))
        prepared = self.prepared.training_on(training_rows[index])
        return replace(self, prepared=prepared, seed=seed).with_log_prefix(f"fold{index}")

    def rows(self, rows: np.ndarray) -> Iterator[Batch]:
        return self.prepared.seen["train"].take(rows).ordered()

    def note(self, **values: object) -> None:
        self.log.fitted |= {self.prefix + name: value for name, value in values.items()}

    def warn(self, message: Notice | str) -> None:
        notice = Notice.of(message)
        if notice not in self.log.warnings:
            self.log.warnings.append(notice)

    def train(self, stage: Stage, start: Trained | None = None) -> "CachedStage":
        assert start is None or isinstance(start, CachedStage)
        trainer = self._trainer_for(stage)
        start_key = start.key if start else None
        backbone = self.blueprint.backbone
        key = network_key(stage, start_key, backbone, self.prepared.data, trainer, self.seed)
        entry = self._cached(key, stage.phase, lambda: self._run_stage(stage, start, trainer, key))
        if checkpoint := self.prepared.cache.checkpoint_file(key):
            checkpoint.unlink(missing_ok=True)
            remove_leftovers(checkpoint)
        if entry["device"] != self.device.type:
            self.warn(
                Notice(
                    "cached_on_other_device",
                    "A network came from the cache, so its training time is of device={device}. "
                    "Add force=true to retrain it here.",
                    device=entry["device"],
                )
            )
        earlier_stages = start.stages if start else ()
        return CachedStage(self, (*earlier_stages, stage), key, entry)

    def learn(self, learner: Learner, folds: Sequence[Fold] = ()) -> Learned:
        key = learner_key(learner, folds, self.blueprint.backbone, self.prepared.data, self.seed)
        entry = self._cached(key, learner.phase, lambda: self._run_learner(learner, folds))
        self.note(**entry["found"])
        history = cast(list[dict[str, float]], entry["history"])
        return Learned(entry["states"], entry["outputs"], entry["found"], history)

    def _cached(self, key: str, phase: str, train: Callable[[], _EntryT]) -> _EntryT:
        """Return the cache's entry or else train it, and log its epochs and cost either way."""
        with self.log.in_engine(self.device):
            entry, reused = self.prepared.cache.get("networks", key, train)
        if reused:
            for epoch in entry["history"]:
                self._log_epoch(epoch)
        if entry["history"]:  # a user's finished classifier has none, and costs nothing
            self._log_cost(entry, key, phase, reused)
        return entry

    def _log_cost(self, entry: TrainingEntry, key: str, phase: str, reused: bool) -> None:
        cost = StageCost(
            phase=self.prefix + phase,
            key=key,
            reused=reused,
            seconds=entry["seconds"],
            device=entry["device"],
            threads=entry["threads"],
            precision=entry.get("precision"),
        )
        self.log.stages.append(cost)

    def _log_epoch(self, epoch: Epoch) -> None:
        epoch = epoch | {"phase": self.prefix + epoch["phase"]}
        self.log.history.append(epoch)
        self.log.on_epoch(epoch)

    def _trainer_for(self, stage: Stage) -> Trainer:
        """Return the settings that a stage really trains with, which its cache key covers."""
        trainer = stage.schedule(self.trainer, self.task)
        trainer = trainer.resolved(self.task.n_train, self.blueprint.n_val)
        if self.blueprint.backbone.loads_weights:  # the decay would erase what they know
            trainer = replace(trainer, encoder_decay=0.0)
        if trainer.precision == "auto":
            trainer = replace(trainer, precision=quickest_precision(self.blueprint, self.device))
        return trainer

    def _run_stage(
        self, stage: Stage, start: "CachedStage | None", trainer: Trainer, key: str
    ) -> NetworkEntry:
        """Build a stage's network, afresh or from `start`, and train it."""
        backbone = self.blueprint.backbone
        n_earlier_stages = len(start.stages) if start else 0
        # The stream ignores the stage, so methods start from the same weights at the same seed.
        with random_stream(derive_seed("train", self.seed, n_earlier_stages), self.device):
            if start is None:
                network = backbone.build(self.task)
                backbone.initialise(network)
                backbone.fit_to_inputs(network, self._shuffled_inputs())
            else:
                network = to_device(start.network(), torch.device("cpu"))
            encoder = network.encoder
            network = to_device(stage.build(network, self.task), self.device)

            # A stage that freezes an earlier one's encoder trains on that encoder's features.
            frozen_start = start if encoder in stage.frozen(network) else None
            if frozen_start:
                seen, feature_seconds = frozen_start.feature_batches()
            else:
                seen, feature_seconds = self.prepared.seen, 0.0

            if backbone.is_trained and type(stage) is Stage and start is None:
                training = TrainingState()
            else:
                encoded = frozen_start is not None
                loop = Loop(network, stage, trainer, seen["train"], seen["val"], encoded)
                training = loop.run(self.prepared.cache.checkpoint_file(key), self._log_epoch)
        state = snapshot(network)
        encoder_tensors = [tensor for name, tensor in state.items() if name.startswith("encoder.")]
        return NetworkEntry(
            state=state,
            encoder_key=frozen_start.entry["encoder_key"] if frozen_start else key,
            encoder_weights=digest([digest_array(tensor.numpy()) for tensor in encoder_tensors]),
            history=training.history,
            device=self.device.type,
            precision=trainer.precision,
            threads=torch.get_num_threads(),
            seconds=training.seconds + feature_seconds,
        )

    def _shuffled_inputs(self) -> Iterator[Tensor]:
        """Yield the training inputs in batches, shuffled but not augmented."""
        train = replace(self.prepared.seen["train"], augmentation=Augmentation())
        n_batches = math.ceil(len(train) / _FITTING_BATCH_SIZE)
        for batch in train.shuffled(_FITTING_BATCH_SIZE, n_batches):
            yield batch.inputs

    def _run_learner(self, learner: Learner, folds: Sequence[Fold]) -> LearnerEntry:
        """Fit a learner on the CPU, with this context's seed and torch's number of threads."""
        examples = self._examples(learner, with_val=not folds)
        if not folds:  # then one fold trains on the training split and scores the validation split
            n_train = len(self.prepared.seen["train"])
            folds = [Fold(np.arange(n_train), np.arange(n_train, len(examples.labels)))]
        threads = torch.get_num_threads()
        started = time.perf_counter()
        with random_stream(self.seed, torch.device("cpu")), threadpool_limits(threads):
            learned = learner.learn(examples, folds, self.task, self.seed)
        history = [cast(Epoch, {"phase": learner.phase, **row}) for row in learned.history]
        for epoch in history:
            self._log_epoch(epoch)
        return LearnerEntry(
            states=learned.states,
            outputs=learned.outputs,
            found=dict(learned.found),
            history=history,
            seconds=time.perf_counter() - started,
            device="cpu",
            threads=threads,
        )

    def _examples(self, learner: Learner, with_val: bool) -> Examples:
        """Return the training examples as arrays, followed by the validation ones if `with_val`."""
        train, val = self.prepared.seen["train"], self.prepared.seen["val"]
        inputs, labels = train.scaling(train.inputs), train.labels
        if with_val:
            inputs = torch.cat([inputs, val.scaling(val.inputs)])
            labels = torch.cat([labels, val.labels])
        examples = Examples(inputs.numpy(force=True), labels.numpy(force=True))
        if not learner.reads_originals:
            return examples
        seen = self.prepared.data.seen
        split = seen["train"].followed_by(seen["val"]) if with_val else seen["train"]
        return ExamplesWithOriginals.from_examples(
            examples, self.prepared.originals(split), split.labels
        )


@dataclass(frozen=True)
class CachedStage:
    """The `Trained` that `ctx.train` returns: a cache entry, from which it builds networks."""

    context: RunContext
    stages: tuple[Stage, ...]  # this stage, after those that it continues
    key: str
    entry: NetworkEntry

    def network(self) -> Network:
        device = self.context.device
        with random_stream(0, device):  # the initial weights are overwritten
            network = self.context.blueprint.network(*self.stages)
        load_state(network, self.entry["state"])
        return to_device(network, device).eval()

    def features(self, split: Seen) -> Batch:
        log = self.context.log
        with log.in_engine(self.context.device):
            batch, seconds = self._features(split)
        log.feature_seconds += seconds
        return batch

    def feature_batches(self) -> tuple[dict[str, Batches], float]:
        """Return the batches for a stage that freezes this encoder, and any seconds to bill."""
        train, train_seconds = self._features("train")
        val, val_seconds = self._features("val")
        scaling = self.context.prepared.feature_scaling
        seen = {"train": Batches(*train, scaling), "val": Batches(*val, scaling)}
        if self.entry["encoder_key"] != self.key:  # this stage froze it too, and was billed
            return seen, 0.0
        return seen, train_seconds + val_seconds

    def _features(self, split: Seen) -> tuple[Batch, float]:
        """Return the encoder's outputs on a split, and the seconds that they first took."""
        prepared = self.context.prepared
        network = self.network()
        batches = prepared.seen[split]

        def compute() -> FeaturesEntry:
            encoder = network.encoder
            # What is fitted to the training features averages over their rounding errors.
            # Validation and predictions stay in float32, as a saved model is on any machine.
            was_bfloat16 = self.entry.get("precision") == "bf16"
            if split == "train" and was_bfloat16 and has_wide_convolutions(encoder):
                encoder = Autocast(encoder)
            return timed_features(encoder, batches, network.width)

        if has_weights(network.encoder):
            # The weights count too: retraining on other hardware keeps the key but changes them.
            key = digest(self.entry["encoder_key"], self.entry["encoder_weights"], split)
            entry, _ = prepared.cache.get("features", key, compute)
        else:
            entry = compute()
        return Batch(entry["features"].to(prepared.device), batches.labels), entry["seconds"]
