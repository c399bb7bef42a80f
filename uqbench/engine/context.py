"""The context that methods are fitted in: cached training, and a log of what it cost."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from uqbench.core.data import Task
from uqbench.core.learner import Examples, ExamplesWithOriginals, Learned, Learner
from uqbench.core.method import Blueprint, Seen, Trained
from uqbench.core.network import Network, has_weights
from uqbench.core.splitting import Fold
from uqbench.core.stage import Batch, Stage, Trainer
from uqbench.engine.autocast import quickest_precision
from uqbench.engine.batches import Batches
from uqbench.engine.cache import Entry, load_state, snapshot
from uqbench.engine.devices import clock, random_stream
from uqbench.engine.keys import learner_key, network_key
from uqbench.engine.loop import Epoch, Loop, TrainingState
from uqbench.engine.prepared import PreparedData, timed_features
from uqbench.maths.precision import place
from uqbench.results.record import StageCost
from uqbench.system.files import remove_leftovers
from uqbench.system.fingerprint import derive_seed, digest, digest_array


@dataclass
class FitLog:
    """Reused work is billed at what it first cost, so a warm cache flatters no method."""

    on_epoch: Callable[[Epoch], None] = lambda _: None
    stages: list[StageCost] = field(default_factory=list)
    history: list[Epoch] = field(default_factory=list)
    fitted: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    feature_seconds: float = 0.0
    engine_seconds: float = 0.0  # wall time in the engine, which the entries above replace

    @contextmanager
    def in_engine(self, device: torch.device) -> Iterator[None]:
        before, started = self.engine_seconds, clock(device)
        yield
        self.engine_seconds = before + clock(device) - started


@dataclass(frozen=True)
class RunContext:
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

    def member(self, index: int) -> "RunContext":
        seed = derive_seed("member", self.seed, index) if index else self.seed
        return replace(self, seed=seed).noting_as(f"member{index}")

    def noting_as(self, name: str) -> "RunContext":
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
        rows = [fold.train for fold in self.folds(count)] + [np.arange(self.task.n_train)]
        prepared = self.prepared.training_on(rows[index])
        return replace(self, prepared=prepared, seed=seed).noting_as(f"fold{index}")

    def rows(self, rows: np.ndarray) -> Iterator[Batch]:
        return self.prepared.seen["train"].take(rows).ordered()

    def note(self, **values: Any) -> None:
        self.log.fitted |= {self.prefix + name: value for name, value in values.items()}

    def warn(self, message: str) -> None:
        if message not in self.log.warnings:
            self.log.warnings.append(message)

    def train(self, stage: Stage, start: Trained | None = None) -> "CachedStage":
        assert start is None or isinstance(start, CachedStage)
        trainer = stage.schedule(self.trainer, self.task)
        trainer = trainer.settled(self.task.n_train, self.blueprint.n_val)
        backbone, cache = self.blueprint.backbone, self.prepared.cache
        if backbone.loads_weights:  # the decay would erase what they know
            trainer = replace(trainer, encoder_decay=0.0)
        if trainer.precision == "auto":  # so that the cache knows what was used
            trainer = replace(trainer, precision=quickest_precision(self.blueprint, self.device))
        parent, data = start.key if start else None, self.prepared.data
        key = network_key(stage, parent, backbone, data, trainer, self.seed)
        entry = self._cached(key, stage.phase, lambda: self._run(stage, start, trainer, key))
        if checkpoint := cache.checkpoint_file(key):
            checkpoint.unlink(missing_ok=True)
            remove_leftovers(checkpoint)
        if entry["device"] != self.device.type:
            self.warn(
                f"A network came from the cache, so its training time is of device="
                f"{entry['device']}. Add force=true to retrain it here."
            )
        return CachedStage(self, (*(start.stages if start else ()), stage), key, entry)

    def learn(self, learner: Learner, folds: Sequence[Fold] = ()) -> Learned:
        def compute() -> Entry:
            examples, whole = self._examples(learner, with_val=not folds), folds
            if not folds:
                count = len(self.prepared.seen["train"])
                whole = [Fold(np.arange(count), np.arange(count, len(examples.labels)))]
            started, threads = time.perf_counter(), torch.get_num_threads()
            with random_stream(self.seed, torch.device("cpu")), threadpool_limits(threads):
                learned = learner.learn(examples, whole, self.task, self.seed)
            history = [{"phase": learner.phase, **epoch} for epoch in learned.history]
            for epoch in history:
                self._record(epoch)
            cost = {"seconds": time.perf_counter() - started, "device": "cpu", "threads": threads}
            return learned._asdict() | cost | {"history": history}

        key = learner_key(learner, folds, self.blueprint.backbone, self.prepared.data, self.seed)
        entry = self._cached(key, learner.phase, compute)
        self.note(**entry["found"])
        return Learned(*(entry[name] for name in Learned._fields))

    def _examples(self, learner: Learner, with_val: bool) -> Examples:
        """Return the training examples, which those of val may follow."""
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
        return ExamplesWithOriginals.of(examples, self.prepared.originals(split), split.labels)

    def _cached(self, key: str, phase: str, compute: Callable[[], Entry]) -> Entry:
        with self.log.in_engine(self.device):
            entry, reused = self.prepared.cache.get("networks", key, compute)
        if reused:
            for epoch in entry["history"]:
                self._record(epoch)
        if entry["history"]:
            cost = {name: entry[name] for name in StageCost.model_fields if name in entry}
            self.log.stages.append(
                StageCost(phase=self.prefix + phase, key=key, reused=reused, **cost)
            )
        return entry

    def _run(self, stage: Stage, start: "CachedStage | None", trainer: Trainer, key: str) -> Entry:
        backbone, device = self.blueprint.backbone, self.device
        depth = len(start.stages) if start else 0
        # The stream ignores the stage, so methods start from the same weights at the same seed.
        with random_stream(derive_seed("train", self.seed, depth), device):
            if start is None:
                network = backbone.build(self.task)
                backbone.initialise(network)
            else:
                network = place(start.network(), torch.device("cpu"))
            encoder = network.encoder
            network = place(stage.build(network, self.task), device)
            source = start if encoder in stage.frozen(network) else None
            seen, feature_seconds = (
                source.feature_batches() if source else (self.prepared.seen, 0.0)
            )
            if backbone.is_trained and type(stage) is Stage and start is None:
                reached = TrainingState()
            else:
                loop = Loop(network, stage, trainer, seen["train"], seen["val"], bool(source))
                reached = loop.run(self.prepared.cache.checkpoint_file(key), self._record)
        state = snapshot(network)
        weights = [tensor for name, tensor in state.items() if name.startswith("encoder.")]
        return {
            "state": state,
            "encoder_key": source.entry["encoder_key"] if source else key,
            "encoder_weights": digest([digest_array(tensor.numpy()) for tensor in weights]),
            "history": reached.history,
            "device": device.type,
            "precision": trainer.precision,
            "threads": torch.get_num_threads(),
            "seconds": reached.seconds + feature_seconds,
        }

    def _record(self, epoch: Epoch) -> None:
        epoch = {**epoch, "phase": self.prefix + epoch["phase"]}
        self.log.history.append(epoch)
        self.log.on_epoch(epoch)


@dataclass(frozen=True)
class CachedStage:
    context: RunContext
    stages: tuple[Stage, ...]  # this stage, after those it continues
    key: str
    entry: Entry

    def network(self) -> Network:
        device = self.context.device
        with random_stream(0, device):  # the initial weights are overwritten
            network = self.context.blueprint.network(*self.stages)
        load_state(network, self.entry["state"])
        return place(network, device).eval()

    def features(self, split: Seen) -> Batch:
        log = self.context.log
        with log.in_engine(self.context.device):
            batch, seconds = self._features(split)
        log.feature_seconds += seconds
        return batch

    def feature_batches(self) -> tuple[dict[str, Batches], float]:
        """Batches for a stage that freezes this encoder, and their cost if not yet billed."""
        (train, train_seconds), (val, val_seconds) = self._features("train"), self._features("val")
        unscaled = self.context.prepared.unscaled
        seen = {"train": Batches(*train, unscaled), "val": Batches(*val, unscaled)}
        is_billed = self.entry["encoder_key"] != self.key
        return seen, 0.0 if is_billed else train_seconds + val_seconds

    def _features(self, split: Seen) -> tuple[Batch, float]:
        prepared, network = self.context.prepared, self.network()
        batches = prepared.seen[split]

        def compute() -> Entry:
            return timed_features(network.encoder, batches, network.width)

        if has_weights(network.encoder):
            # The weights count too: retraining on other hardware keeps the key but changes them.
            key = digest(self.entry["encoder_key"], self.entry["encoder_weights"], split)
            entry, _ = prepared.cache.get("features", key, compute)
        else:
            entry = compute()
        return Batch(entry["features"].to(prepared.device), batches.labels), entry["seconds"]
