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

# epochs=auto takes AUTO_EPOCHS, or more where small data would get fewer than AUTO_STEPS steps.
AUTO_EPOCHS = 8
AUTO_STEPS = 600

# epochs=best stops once the validation NLL has not improved for a number of steps.
_BEST_MAX_FACTOR = 10  # times the automatic epochs
_PATIENCE_STEPS = 300
_MIN_PATIENCE_EPOCHS = 2
_MIN_STEPS_PER_EPOCH = 15  # an epoch counts as this long, or a handful of rows would get hundreds

# batch_size=auto cuts an epoch into a number of batches, within limits on their size.
_AUTO_BATCHES_PER_EPOCH = 25
_MIN_AUTO_BATCH_SIZE, _MAX_AUTO_BATCH_SIZE = 32, 256


class Batch(NamedTuple):
    """Some examples as tensors on the run's device, scaled as the network takes them.

    Args:
        inputs: The inputs [N, ...], or the features [N, D] behind a frozen encoder.
        labels: The index of each example's class [N], or its standardised target.

    Example:
        >>> import torch
        >>> inputs, labels = Batch(torch.zeros(2, 4), torch.tensor([0, 2]))
        >>> labels.tolist()
        [0, 2]
    """

    inputs: Tensor
    labels: Tensor


class Progress(NamedTuple):
    """How far a stage's training has come, for losses and hooks that change over time.

    Args:
        epoch: The index of the current epoch, from 0.
        epochs: The number of epochs that are planned. Early stopping may end before.
        ends_epoch: Whether this is the last training step of its epoch.

    Example:
        A penalty whose weight grows from 0 to 1 over the first half of training:

        >>> progress = Progress(epoch=2, epochs=10, ends_epoch=False)
        >>> min(2 * progress.epoch / progress.epochs, 1)
        0.4
    """

    epoch: int
    epochs: int
    ends_epoch: bool


@dataclass(frozen=True, kw_only=True)
class Trainer(Options):
    """The settings of the training loop, which are the `trainer.` options of a run.

    Their defaults are in conf/trainer/default.yaml. A stage gets them in `Stage.schedule`.

    Args:
        epochs: A number, `auto` for 8 or as many as 600 steps need, or `best` to stop early.
        batch_size: A number, or `auto` for a 25th of the training set, from 32 to 256.
        optimizer: `adamw`, `adam`, `sgd`, or `muon` for the encoder's matrices with AdamW beside.
        lr: The peak learning rate.
        schedule: How the rate changes: `one_cycle`, `cosine`, `linear`, `steps` or `constant`.
        momentum: SGD's momentum, or Adam's first beta.
        weight_decay: The weight decay of all parameters but the stage's `undecayed` ones.
        clip_norm: The largest norm of the gradient, if any.
        patience: Stop after this many epochs with no better validation NLL, and keep the best.
        stop_at_accuracy: Stop once an epoch's training accuracy reaches this.
        max_steps: The most steps of a stage, if there is a limit.
        checkpoint_seconds: The time between checkpoints, from which a killed run resumes.
        precision: The encoder's precision in training. `auto` takes `bf16` where it is faster.
        compile: Whether to `torch.compile` the encoder for training.
        encoder_decay: With AdamW, further decay of the encoder's matrices, unless pretrained.
        average: The decay per step of a moving average of the weights, which is kept. 0 is none.
        patient_steps: With `epochs=best`, the patience in steps. It is 300 by default.
        alternate_flips: Whether an image that may be flipped is so in every other epoch.
        search_space: The ranges that tuning searches.

    Example:
        A stage that takes a tenth of the user's rate, for three epochs:

        >>> class FineTuning(Stage):
        ...     def schedule(self, trainer, task):
        ...         return replace(trainer, lr=trainer.lr / 10, epochs=3)
    """

    unhashed: ClassVar[tuple[str, ...]] = ("checkpoint_seconds", "search_space")

    epochs: Count | Literal["auto", "best"]
    batch_size: Annotated[int, Ge(2)] | Literal["auto"]  # BatchNorm needs two
    optimizer: Literal["adamw", "adam", "sgd", "muon"]
    lr: Positive
    schedule: Literal["one_cycle", "cosine", "linear", "steps", "constant"]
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
    alternate_flips: bool = False
    search_space: SearchSpace = field(default=None, repr=False, compare=False)

    def batch_size_for(self, n_train: int) -> int:
        """Return the batch size as a number, for a training set of this size."""
        if isinstance(self.batch_size, int):
            return self.batch_size
        size = n_train // _AUTO_BATCHES_PER_EPOCH
        return min(max(size, _MIN_AUTO_BATCH_SIZE), _MAX_AUTO_BATCH_SIZE)

    def steps_per_epoch(self, n_train: int) -> int:
        """Return the number of batches. A last one of a single example joins the one before."""
        return max(1, math.ceil((n_train - 1) / self.batch_size_for(n_train)))

    def epochs_for(self, n_train: int) -> int:
        """Return the number of epochs for a training set of this size. `best` counts as `auto`."""
        if isinstance(self.epochs, int):
            return self.epochs
        return max(AUTO_EPOCHS, math.ceil(AUTO_STEPS / self.steps_per_epoch(n_train)))

    def with_epochs_scaled(self, factor: float, n_train: int) -> "Trainer":
        """Return a copy with `factor` times the epochs. `epochs=best` still stops early."""
        patience = self.patience
        if patience is None and self.epochs == "best":
            patience = self._automatic_patience(n_train)
        return replace(self, epochs=math.ceil(factor * self.epochs_for(n_train)), patience=patience)

    def resolved(self, n_train: int, n_val: int) -> "Trainer":
        """Return a copy in which `epochs=best` has become a number of epochs and a patience."""
        trainer = self
        if self.epochs == "best":
            trainer = self.with_epochs_scaled(_BEST_MAX_FACTOR if n_val else 1, n_train)
        if not n_val:  # nothing could tell when to stop
            trainer = replace(trainer, patience=None)
        return trainer

    def _automatic_patience(self, n_train: int) -> int:
        steps = self.patient_steps or _PATIENCE_STEPS
        steps_per_epoch = max(self.steps_per_epoch(n_train), _MIN_STEPS_PER_EPOCH)
        return max(math.ceil(steps / steps_per_epoch), _MIN_PATIENCE_EPOCHS)


@dataclass(frozen=True, kw_only=True)
class Stage(Options):
    """One phase of training. As it stands, it trains the plain network by maximum likelihood.

    Subclass it as a frozen dataclass, override any of its methods, and give it to `ctx.train`. The
    trained network is cached under the subclass's code and fields.

    Args:
        **options: The subclass's fields, which should be only those that affect the weights.

    Example:
        >>> from dataclasses import dataclass
        >>> from torch.nn.functional import cross_entropy
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Smoothed(Stage):
        ...     smoothing: float
        ...
        ...     def loss(self, network, batch, progress):
        ...         logits = network(batch.inputs)
        ...         loss = cross_entropy(logits, batch.labels, label_smoothing=self.smoothing)
        ...         return loss, logits
        >>> Smoothed(smoothing=0.1)
        Smoothed(smoothing=0.1)
    """

    phase: ClassVar[str] = "train"  # its name in history.csv

    def build(self, network: Network, task: Task) -> Network:
        """Change the fresh network, or the previous stage's, before training, and return it."""
        return network

    def loss(
        self, network: Network, batch: Batch, progress: Progress
    ) -> tuple[Tensor, Tensor | None]:
        """Return a batch's loss, and any outputs that the accuracy and NLL can be logged from.

        It also runs on the validation split, in eval mode.
        """
        outputs = network(batch.inputs)
        return network.likelihood.loss(outputs, batch.labels), outputs

    def frozen(self, network: Network) -> Iterable[nn.Module]:
        """Return the modules that stay unchanged and in eval mode. A frozen encoder runs once."""
        return ()

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        """Return the parameters that get no weight decay."""
        return ()

    def schedule(self, trainer: Trainer, task: Task) -> Trainer:
        """Return the user's trainer, changed as this stage needs."""
        return trainer

    def before_step(self, network: Network, rate: float) -> None:
        """Act on the gradients before a step at this learning rate. One set to None is skipped."""

    def after_step(self, network: Network, batch: Batch, progress: Progress) -> None:
        """Act after each step, without gradients. Keep any state in the network's buffers."""
