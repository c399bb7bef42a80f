"""A stage is one pass through the training loop, and the unit that is cached."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal, NamedTuple

from annotated_types import Ge, Gt, Le
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.network import Network
from uqbench.core.options import Count, Fraction, NonNegative, Options, Positive, SearchSpace

AUTO_EPOCHS = 8
AUTO_STEPS = 600
_LONGEST = 10  # times the automatic epochs, while the validation NLL still improves
_PATIENT_STEPS = 300
_LEAST_PATIENCE = 2  # epochs
_STEPS_PER_PATIENT_EPOCH = 15  # so that a handful of rows is not waited for as long
_AUTO_BATCH, _AUTO_BATCHES = (32, 256), 25


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor


class Progress(NamedTuple):
    epoch: int  # from 0
    epochs: int
    ends_epoch: bool


@dataclass(frozen=True, kw_only=True)
class Trainer(Options):
    """The settings of the training loop; conf/trainer/default.yaml explains each."""

    unhashed: ClassVar[tuple[str, ...]] = ("checkpoint_seconds", "search_space")

    epochs: Count | Literal["auto", "best"]
    batch_size: Annotated[int, Ge(2)] | Literal["auto"]  # BatchNorm needs two
    optimizer: Literal["adamw", "adam", "sgd"]
    lr: Positive
    schedule: Literal["one_cycle", "cosine", "steps", "constant"]
    momentum: Fraction
    weight_decay: NonNegative
    clip_norm: Positive | None
    patience: Count | None
    stop_at_accuracy: Annotated[float, Gt(0), Le(1)] | None
    max_steps: Count | None
    checkpoint_seconds: NonNegative
    precision: Literal["auto", "float32", "bf16"] = "float32"
    compile: bool = False
    encoder_decay: NonNegative = 0.0
    average: Fraction = 0.0
    patient_steps: Count | None = None
    search_space: SearchSpace = field(default=None, repr=False, compare=False)

    def batch_size_for(self, n_train: int) -> int:
        if isinstance(self.batch_size, int):
            return self.batch_size
        least, most = _AUTO_BATCH
        return min(max(n_train // _AUTO_BATCHES, least), most)

    def steps_per_epoch(self, n_train: int) -> int:
        """A last batch of one example joins the batch before it, since BatchNorm needs two."""
        return max(1, math.ceil((n_train - 1) / self.batch_size_for(n_train)))

    def epochs_for(self, n_train: int) -> int:
        if isinstance(self.epochs, int):
            return self.epochs
        return max(AUTO_EPOCHS, math.ceil(AUTO_STEPS / self.steps_per_epoch(n_train)))

    def lasting(self, factor: float, n_train: int) -> "Trainer":
        """For `factor` times its epochs. With `epochs=best`, it still keeps the best of them."""
        epochs = math.ceil(factor * self.epochs_for(n_train))
        patience = self.patience or (self._patience(n_train) if self.epochs == "best" else None)
        return replace(self, epochs=epochs, patience=patience)

    def settled(self, n_train: int, n_val: int) -> "Trainer":
        """With `epochs=best` spelled out for data of this size. Stopping early needs validation."""
        settled = self.lasting(_LONGEST if n_val else 1, n_train) if self.epochs == "best" else self
        return settled if n_val else replace(settled, patience=None)

    def _patience(self, n_train: int) -> int:
        per_epoch = max(self.steps_per_epoch(n_train), _STEPS_PER_PATIENT_EPOCH)
        return max(math.ceil((self.patient_steps or _PATIENT_STEPS) / per_epoch), _LEAST_PATIENCE)


@dataclass(frozen=True, kw_only=True)
class Stage(Options):
    """Plain training, by likelihood. A subclass has as fields only what affects the weights."""

    phase: ClassVar[str] = "train"  # its name in history.csv

    def build(self, network: Network, task: Task) -> Network:
        """Change the fresh network, or the previous stage's, before training."""
        return network

    def loss(
        self, network: Network, batch: Batch, progress: Progress
    ) -> tuple[Tensor, Tensor | None]:
        """The loss, and any outputs that the epoch's accuracy and NLL can be logged from."""
        outputs = network(batch.inputs)
        return network.likelihood.loss(outputs, batch.labels), outputs

    def frozen(self, network: Network) -> Iterable[nn.Module]:
        """Modules that stay unchanged and in eval mode. A frozen encoder runs only once."""
        return ()

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        return ()

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        """The user's trainer, changed as this stage needs."""
        return trainer

    def before_step(self, network: Network, rate: float) -> None:
        """Runs once the gradients are known. The optimiser skips those that it sets to None."""

    def after_step(self, network: Network, batch: Batch, progress: Progress) -> None:
        """Runs without gradients after each optimiser step. Keep state in the network's buffers."""
