"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from uqbench.core.likelihoods import Likelihood
from uqbench.core.network import Network
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.engine.autocast import Autocast
from uqbench.engine.averaging import WeightAverage
from uqbench.engine.batch_norm import RunningStatistics
from uqbench.engine.batches import Batches
from uqbench.engine.cache import read_entry, snapshot, write_entry
from uqbench.engine.devices import random_state, reseed_python_and_numpy, set_random_state
from uqbench.engine.optimiser import Optimiser, learning_rate
from uqbench.system.errors import UserError
from uqbench.system.progress import progress_bar
from uqbench.system.terminal import say

Epoch = dict[str, Any]  # a row of history.csv
_MANY_EPOCHS, _VALIDATION_INTERVAL = 50, 10


@dataclass
class TrainingState:
    """How far training has come."""

    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0.0
    best_value: float = math.inf
    best_epoch: int = 0
    best_state: dict[str, Tensor] | None = None


class Loop:
    """Trains one stage. With `encoded`, the batches hold the frozen encoder's outputs."""

    def __init__(
        self,
        network: Network,
        stage: Stage,
        trainer: Trainer,
        train: Batches,
        val: Batches,
        encoded: bool,
    ) -> None:
        self.network, self.stage, self.trainer = network, stage, trainer
        self.train_batches, self.val_batches, self.device = train, val, train.labels.device
        self.frozen = list(stage.frozen(network))
        for module in self.frozen:
            module.requires_grad_(False)
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        undecayed, encoder = stage.undecayed(network), network.encoder.parameters()
        self.optimiser = Optimiser(self.parameters, undecayed, trainer, encoder)
        self.view = _with_encoder(network, nn.Identity() if encoded else _fast(network, trainer))
        self._enter_training_mode()
        self.average = WeightAverage(self.view, trainer.average)
        self.statistics = RunningStatistics(self.view.encoder)

        self.steps_per_epoch = trainer.steps_per_epoch(len(train))
        planned = trainer.epochs_for(len(train)) * self.steps_per_epoch
        self.steps = min(planned, trainer.max_steps or planned)
        self.epochs = math.ceil(self.steps / self.steps_per_epoch)

    def run(self, checkpoint: Path | None, on_epoch: Callable[[Epoch], None]) -> TrainingState:
        state = self._resume(checkpoint) if checkpoint else TrainingState()
        for epoch in state.history:
            on_epoch(epoch)
        saved_at = time.monotonic()
        taken = len(state.history) * self.steps_per_epoch
        with progress_bar(self.stage.phase, self.steps, taken) as bar:
            while not self._is_over(state):
                is_due = time.monotonic() - saved_at >= self.trainer.checkpoint_seconds
                if checkpoint and state.history and is_due:
                    self._save(checkpoint, state)
                    saved_at = time.monotonic()
                self._add_epoch(state, bar)
                on_epoch(state.history[-1])
        self.statistics.weigh(0)
        self.average.apply()
        if state.best_state is not None:
            self.network.load_state_dict(state.best_state)
        return state

    def _add_epoch(self, state: TrainingState, bar: tqdm) -> None:
        started, index = time.perf_counter(), len(state.history)
        epoch: Epoch = {"phase": self.stage.phase, "epoch": index + 1, **self._train(index, bar)}
        if not math.isfinite(epoch["train_loss"]):
            raise UserError(
                f"The loss became {epoch['train_loss']} in epoch {index + 1} of the phase "
                f"'{self.stage.phase}'. Lower trainer.lr, or set trainer.clip_norm=1."
            )
        if len(self.val_batches) and self._validates(index + 1):
            with self.average.applied():
                epoch |= self._validate(index)
                value = epoch["val_nll" if "val_nll" in epoch else "val_loss"]
                if self.trainer.patience and value < state.best_value:
                    state.best_value, state.best_epoch = value, index + 1
                    state.best_state = snapshot(self.network)
        if not bar.disable:
            bar.set_postfix(
                {k: v for k, v in epoch.items() if k.endswith(("loss", "accuracy"))}, False
            )
        state.history.append(epoch)
        state.seconds += time.perf_counter() - started

    def _validates(self, epoch: int) -> bool:
        """Where it only draws a curve, validating each of many epochs adds a fifth to the time."""
        if self.trainer.patience or self.epochs <= _MANY_EPOCHS:
            return True
        return epoch in (1, self.epochs) or epoch % _VALIDATION_INTERVAL == 0

    def _train(self, index: int, bar: tqdm) -> Epoch:
        reseed_python_and_numpy()
        if not self.view.training:  # switching costs a visit to every layer
            self._enter_training_mode()
        first = index * self.steps_per_epoch
        last = min(first + self.steps_per_epoch, self.steps) - 1
        size = self.trainer.batch_size_for(len(self.train_batches))
        batches = self.train_batches.shuffled(size, self.steps_per_epoch)
        running = _Running(len(self.train_batches))
        for step, batch in enumerate(islice(batches, last + 1 - first), first):
            rate = learning_rate(self.trainer, step / self.steps)
            progress = Progress(index, self.epochs, ends_epoch=step == last)
            if not self.trainer.compile:  # each new momentum would be compiled again
                seen = len(self.train_batches) if index else running.count + len(batch.labels)
                self.statistics.weigh(len(batch.labels) / seen)
            loss, logits = self.stage.loss(self.view, batch, progress)
            loss.backward()
            if self.trainer.clip_norm:
                nn.utils.clip_grad_norm_(self.parameters, self.trainer.clip_norm)
            with torch.no_grad():
                self.stage.before_step(self.view, rate)
                self.optimiser.step(rate)
                self.average.update(step)
                self.stage.after_step(self.view, batch, progress)
                running.add(batch, loss, logits)
            bar.update()
        return {"lr": rate, **running.means("train", self.network.likelihood)}

    def _enter_training_mode(self) -> None:
        self.view.train()
        for module in self.frozen:
            module.eval()

    @torch.no_grad()
    def _validate(self, index: int) -> Epoch:
        self.view.eval()
        running = _Running(len(self.val_batches))
        progress = Progress(index, self.epochs, ends_epoch=False)
        for batch in self.val_batches.ordered():
            running.add(batch, *self.stage.loss(self.view, batch, progress))
        return running.means("val", self.network.likelihood)

    def _is_over(self, state: TrainingState) -> bool:
        done = len(state.history)
        patience, goal = self.trainer.patience, self.trainer.stop_at_accuracy
        return bool(
            done >= self.epochs
            or (patience and done - state.best_epoch >= patience)
            or (goal and done and state.history[-1].get("train_accuracy", 0) >= goal)
        )

    def _save(self, checkpoint: Path, state: TrainingState) -> None:
        saved = {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state,
            "average": self.average.means,
            "random": random_state(self.device),
            "course": vars(state),
        }
        write_entry(checkpoint, saved)

    def _resume(self, checkpoint: Path) -> TrainingState:
        if (saved := read_entry(checkpoint)) is None:
            return TrainingState()
        self.network.load_state_dict(saved["network"])
        self.optimiser.restore(saved["optimiser"])
        self.average.restore(saved["average"])
        set_random_state(self.device, saved["random"])
        state = TrainingState(**saved["course"])
        say(f"Resuming the phase '{self.stage.phase}' after epoch {len(state.history)}.")
        return state


class _Running:
    """Keeps an epoch's values on the device, so that no step waits for one.

    It copies them, since small tensors that outlive their step fragment the heap, which then grows
    by about a batch's activations with each step.
    """

    def __init__(self, size: int) -> None:
        self.size, self.count = size, 0
        self.columns: dict[str, Tensor] = {}

    def add(self, batch: Batch, loss: Tensor, logits: Tensor | None) -> None:
        rows = slice(self.count, self.count + len(batch.labels))
        for name, values in (("loss", loss), ("labels", batch.labels), ("logits", logits)):
            if values is not None:
                if name not in self.columns:
                    self.columns[name] = values.new_empty(self.size, *values.shape[1:])
                self.columns[name][rows] = values
        self.count = rows.stop

    def means(self, split: str, likelihood: Likelihood) -> Epoch:
        filled = {name: column[: self.count] for name, column in self.columns.items()}
        values = {"loss": filled["loss"].cpu().double().mean()}
        if (logits := filled.get("logits")) is not None:
            labels = filled["labels"].to(logits.device)
            values |= likelihood.statistics(logits, labels, with_nll=split == "val")
        return {f"{split}_{name}": value.item() for name, value in values.items()}


def _fast(network: Network, trainer: Trainer) -> Any:
    encoder = Autocast(network.encoder) if trainer.precision == "bf16" else network.encoder
    return torch.compile(encoder) if trainer.compile else encoder


def _with_encoder(network: Network, encoder: nn.Module) -> Network:
    """A second face of the same network, which shares all but the encoder."""
    view = copy.copy(network)
    view._modules = {**network._modules, "encoder": encoder}
    return view
