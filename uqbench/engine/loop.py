"""The training loop, which every network of every method goes through."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, cast

import torch
from torch import Tensor, nn
from tqdm import tqdm

from uqbench.core.history import Epoch
from uqbench.core.likelihoods import Likelihood
from uqbench.core.network import Network
from uqbench.core.stage import Batch, Progress, Stage, Trainer
from uqbench.engine.autocast import Autocast
from uqbench.engine.averaging import BatchNormMomenta, WeightAverage
from uqbench.engine.batches import Batches
from uqbench.engine.cache import read_entry, snapshot, write_entry
from uqbench.engine.devices import random_state, reseed_python_and_numpy, set_random_state
from uqbench.engine.optimiser import Optimiser, learning_rate
from uqbench.system.errors import UserError
from uqbench.system.progress import progress_bar
from uqbench.system.terminal import say

# Without early stopping, validation only draws a curve, and would add a fifth to a long training.
_MANY_EPOCHS = 50
_VALIDATION_INTERVAL = 10


@dataclass
class TrainingState:
    """How far training has come, and the best epoch so far if it stops early."""

    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0.0
    best_value: float = math.inf  # the validation NLL, or else the validation loss
    best_epoch: int = 0
    best_state: dict[str, Tensor] | None = None


class Loop:
    """The training of one stage. With `encoded`, the batches hold the frozen encoder's outputs."""

    def __init__(
        self,
        network: Network,
        stage: Stage,
        trainer: Trainer,
        train: Batches,
        val: Batches,
        encoded: bool,
    ) -> None:
        self.network = network
        self.stage = stage
        self.trainer = trainer
        self.train_batches = train
        self.val_batches = val
        self.device = train.labels.device

        self.frozen = list(stage.frozen(network))
        for module in self.frozen:
            module.requires_grad_(False)
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self.optimiser = Optimiser(
            self.parameters, stage.undecayed(network), trainer, network.encoder.parameters()
        )
        # The stage's hooks get this view, whose encoder is skipped, or wrapped for speed.
        encoder = nn.Identity() if encoded else _accelerated(network.encoder, trainer)
        self.view = _with_encoder(network, encoder)
        self._enter_training_mode()
        self.average = WeightAverage(self.view, trainer.average)
        self.momenta = BatchNormMomenta(self.view.encoder)

        self.steps_per_epoch = trainer.steps_per_epoch(len(train))
        self.steps = trainer.epochs_for(len(train)) * self.steps_per_epoch
        if trainer.max_steps:
            self.steps = min(self.steps, trainer.max_steps)
        self.epochs = math.ceil(self.steps / self.steps_per_epoch)

    def run(self, checkpoint: Path | None, on_epoch: Callable[[Epoch], None]) -> TrainingState:
        """Train the network in place. With a `checkpoint`, resume from it and save to it."""
        state = self._resume(checkpoint) if checkpoint else TrainingState()
        for epoch in state.history:
            on_epoch(epoch)
        saved_at = time.monotonic()
        steps_done = len(state.history) * self.steps_per_epoch
        with progress_bar(self.stage.phase, self.steps, steps_done) as bar:
            while not self._is_over(state):
                is_due = time.monotonic() - saved_at >= self.trainer.checkpoint_seconds
                if checkpoint and state.history and is_due:
                    self._save(checkpoint, state)
                    saved_at = time.monotonic()
                self._add_epoch(state, bar)
                on_epoch(state.history[-1])
        self.momenta.reset()
        self.average.apply()
        if state.best_state is not None:
            self.network.load_state_dict(state.best_state)
        return state

    def _is_over(self, state: TrainingState) -> bool:
        epochs_done = len(state.history)
        if epochs_done >= self.epochs:
            return True
        if self.trainer.patience and epochs_done - state.best_epoch >= self.trainer.patience:
            return True
        if self.trainer.stop_at_accuracy and state.history:
            return state.history[-1].get("train_accuracy", 0) >= self.trainer.stop_at_accuracy
        return False

    def _add_epoch(self, state: TrainingState, bar: tqdm) -> None:
        """Train and validate for one more epoch, and record it in `state`."""
        started = time.perf_counter()
        index = len(state.history)
        metrics = self._train(index, bar)
        if not math.isfinite(metrics["train_loss"]):
            raise UserError(
                f"The loss became {metrics['train_loss']} in epoch {index + 1} of the phase "
                f"'{self.stage.phase}'. Lower trainer.lr, or set trainer.clip_norm=1."
            )
        if self._should_validate(index + 1):
            with self.average.applied():
                metrics |= self._validate(index)
                value = metrics.get("val_nll", metrics["val_loss"])
                if self.trainer.patience and value < state.best_value:
                    state.best_value = value
                    state.best_epoch = index + 1
                    state.best_state = snapshot(self.network)
        if not bar.disable:
            shown = {name: metrics[name] for name in metrics if name.endswith(("loss", "accuracy"))}
            bar.set_postfix(shown, refresh=False)
        state.history.append(cast(Epoch, {"phase": self.stage.phase, "epoch": index + 1} | metrics))
        state.seconds += time.perf_counter() - started

    def _should_validate(self, epoch: int) -> bool:
        if not len(self.val_batches):
            return False
        if self.trainer.patience or self.epochs <= _MANY_EPOCHS:
            return True
        return epoch in (1, self.epochs) or epoch % _VALIDATION_INTERVAL == 0

    def _train(self, index: int, bar: tqdm) -> dict[str, float]:
        """Take the steps of one epoch, and return its last learning rate and its mean metrics."""
        reseed_python_and_numpy()
        if not self.view.training:  # switching costs a visit to every layer
            self._enter_training_mode()
        n_train = len(self.train_batches)
        start = index * self.steps_per_epoch
        stop = min(start + self.steps_per_epoch, self.steps)
        batch_size = self.trainer.batch_size_for(n_train)
        flip_turn = index if self.trainer.alternate_flips else None
        batches = self.train_batches.shuffled(batch_size, self.steps_per_epoch, flip_turn)
        outputs = _EpochOutputs(n_train)
        for step, batch in enumerate(islice(batches, stop - start), start):
            rate = learning_rate(self.trainer, step / self.steps)
            progress = Progress(index, self.epochs, ends_epoch=step == stop - 1)
            if not self.trainer.compile:  # each new momentum would be compiled again
                n_seen = outputs.n_rows + len(batch.labels) if index == 0 else n_train
                self.momenta.raise_to(len(batch.labels) / n_seen)
            loss, logits = self.stage.loss(self.view, batch, progress)
            loss.backward()
            if self.trainer.clip_norm:
                nn.utils.clip_grad_norm_(self.parameters, self.trainer.clip_norm)
            with torch.no_grad():
                self.stage.before_step(self.view, rate)
                self.optimiser.step(rate)
                self.average.update(step)
                self.stage.after_step(self.view, batch, progress)
                outputs.add(batch, loss, logits)
            bar.update()
        return {"lr": rate, **outputs.means("train", self.network.likelihood)}

    def _enter_training_mode(self) -> None:
        self.view.train()
        for module in self.frozen:
            module.eval()

    @torch.no_grad()
    def _validate(self, index: int) -> dict[str, float]:
        self.view.eval()
        outputs = _EpochOutputs(len(self.val_batches))
        progress = Progress(index, self.epochs, ends_epoch=False)
        for batch in self.val_batches.ordered():
            outputs.add(batch, *self.stage.loss(self.view, batch, progress))
        return outputs.means("val", self.network.likelihood)

    def _save(self, checkpoint: Path, state: TrainingState) -> None:
        saved = {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state,
            "average": self.average.means,
            "random": random_state(self.device),
            "course": vars(state),  # existing checkpoints have it under this name
        }
        write_entry(checkpoint, saved)

    def _resume(self, checkpoint: Path) -> TrainingState:
        """Restore all that `_save` has written, or start afresh if there is nothing."""
        saved = read_entry(checkpoint)
        if saved is None:
            return TrainingState()
        self.network.load_state_dict(saved["network"])
        self.optimiser.restore(saved["optimiser"])
        self.average.restore(saved["average"])
        set_random_state(self.device, saved["random"])
        state = TrainingState(**saved["course"])
        say(f"Resuming the phase '{self.stage.phase}' after epoch {len(state.history)}.")
        return state


class _EpochOutputs:
    """The losses, labels and logits of an epoch, kept on the device so that no step waits for one.

    It copies them, since small tensors that outlive their step fragment the heap, which then grows
    by about a batch's activations with each step.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.n_rows = 0
        self.columns: dict[str, Tensor] = {}

    def add(self, batch: Batch, loss: Tensor, logits: Tensor | None) -> None:
        """Keep a batch. Each of its rows gets the batch's loss, so that all rows weigh alike."""
        rows = slice(self.n_rows, self.n_rows + len(batch.labels))
        for name, values in (("loss", loss), ("labels", batch.labels), ("logits", logits)):
            if values is None:
                continue
            if name not in self.columns:
                self.columns[name] = values.new_empty(self.capacity, *values.shape[1:])
            self.columns[name][rows] = values
        self.n_rows = rows.stop

    def means(self, split: Literal["train", "val"], likelihood: Likelihood) -> dict[str, float]:
        """Return the epoch's metrics by their columns in history.csv, such as val_loss."""
        filled = {name: column[: self.n_rows] for name, column in self.columns.items()}
        metrics = {"loss": filled["loss"].cpu().double().mean()}
        if "logits" in filled:
            logits = filled["logits"]
            labels = filled["labels"].to(logits.device)
            metrics |= likelihood.statistics(logits, labels, with_nll=split == "val")
        return {f"{split}_{name}": value.item() for name, value in metrics.items()}


def _accelerated(encoder: nn.Module, trainer: Trainer) -> nn.Module:
    """Wrap an encoder to run in bfloat16 or compiled, as the trainer asks."""
    if trainer.precision == "bf16":
        encoder = Autocast(encoder)
    if trainer.compile:
        encoder = cast(nn.Module, torch.compile(encoder))
    return encoder


def _with_encoder(network: Network, encoder: nn.Module) -> Network:
    """Return a shallow copy of a network, which shares everything with it but the encoder."""
    view = copy.copy(network)
    view._modules = {**network._modules, "encoder": encoder}
    return view
