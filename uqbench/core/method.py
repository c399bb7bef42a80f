"""A method is a short program that asks for trained networks and returns a predictor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, get_args, get_type_hints

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task, TaskKind
from uqbench.core.forecast import Forecast
from uqbench.core.learner import Learned, Learner
from uqbench.core.network import Backbone, Network, has_weights
from uqbench.core.options import Options, SearchSpace
from uqbench.core.prediction import Prediction
from uqbench.core.splitting import Fold
from uqbench.core.stage import Batch, Stage
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory

if TYPE_CHECKING:
    from uqbench.core.posthoc import Part

MOST_SCORED = 5  # networks of one predictor that a score is fitted to
_BYTES_PER_WEIGHT = 20  # itself, its gradient, Adam's two moments and a snapshot
Seen = Literal["train", "val"]  # the only splits that a method can reach
Normalise = bool | Literal["auto"]  # whether a density takes features at length 1


class Predictor(nn.Module, ABC):
    """Maps inputs to a `Prediction` or a `Forecast`. All of its state is in its state dict."""

    # After fitting on folds: its prediction of the scored training rows, each made without it.
    out_of_fold: Prediction | Forecast | None = None

    @abstractmethod
    def forward(self, inputs: Tensor) -> Prediction | Forecast: ...

    def networks(self) -> list[Network]:
        """Those that a score is fitted to, each apart."""
        return [module for module in self.modules() if isinstance(module, Network)][:MOST_SCORED]

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        """[N, D] from each of its networks. Without any, the inputs stand in."""
        return [network.encoder(inputs) for network in self.networks()] or [inputs.flatten(1)]

    def with_features(self, inputs: Tensor) -> tuple[Any, list[Tensor]]:
        """The prediction and the features, which a subclass may give from one pass."""
        return self(inputs), self.features_of(inputs)


@dataclass(frozen=True)
class Blueprint:
    """What is known before training, and after loading a run without its data."""

    task: Task
    backbone: Backbone
    n_val: int
    device_bytes: float = math.inf  # a GPU's memory
    stops_early: bool = False  # whether the trainer has epochs=best

    def network(self, *stages: Stage) -> Network:
        """An untrained network of the shape that these stages, run in order, would give."""
        network = self.backbone.build(self.task)
        for stage in stages:
            network = stage.build(network, self.task)
        return network

    @property
    def has_encoder(self) -> bool:
        """False behind a frozen stem, and for the identity: only the head can be trained."""
        return has_weights(self.network().encoder)

    def normalises(self, option: Normalise) -> bool:
        """Features' length shows an image's contrast, which misleads, but a vector's distance."""
        is_image = self.task.modality == "image" or self.backbone.has_stem
        return is_image if option == "auto" else option

    def require_memory(self, n_bytes: float, what: str, fix: str) -> None:
        require_memory(n_bytes, what, fix, self.device_bytes)

    def require_network(self) -> None:
        """Its size is taken from a copy without values, where the backbone's own code builds it."""
        backbone = self.backbone
        if not (backbone.has_stem or backbone.loads_weights or backbone.outside_code()):
            with torch.device("meta"):
                count = sum(weights.numel() for weights in self.network().parameters())
            sizes = [
                f"backbone.{key}={own}" for key, own in vars(backbone).items() if type(own) is int
            ]
            what = f"Training {count:,} weights ({', '.join(sizes)})"
            self.require_memory(_BYTES_PER_WEIGHT * count, what, "Use a smaller backbone.")
        self.network()

    def require_covariances(self, count: int) -> None:
        width = self.network().width
        size = 4 * 8 * count * width**2  # covariances, their jittered copy, factors and inverses
        what = f"Fitting {count} covariances of {width} features"
        self.require_memory(size, what, "Use a backbone with fewer features.")

    def require_examples(self, least: int, choice: str) -> None:
        counts = zip(self.task.class_counts, self.task.class_names, strict=True)
        count, name = min(counts, default=(least, ""))
        if count < least:
            raise UserError(
                f"{choice} needs {least} or more training examples of each class, and the "
                f"class {name} has {count}. Add examples, or leave the class out."
            )

    def require_task_of(self, choice: "Method | Part") -> None:
        if self.task.kind not in choice.supported_tasks:
            has = f"the numeric target {self.task.target.name}" if self.task.target else "classes"
            raise UserError(
                f"{choice.group}={choice.name} is for {' and '.join(choice.supported_tasks)}, but "
                f"these data have {has}. Choose a {choice.group} for {self.task.kind}."
            )

    def require_vectors(self, method: str) -> None:
        if self.task.modality != "vector":
            raise UserError(
                f"method={method} needs a table, vectors or frozen features, and these inputs are "
                f"{self.task.modality.removesuffix('s')}s. Add backbone=pretrained, or choose "
                "another method."
            )

    def require_validation(self, purpose: str) -> None:
        if not self.n_val:
            raise UserError(f"{purpose} needs a validation split: set dataset.val above 0.")


class Trained(Protocol):
    def network(self) -> Network:
        """A private copy, in eval mode."""

    def features(self, split: Seen) -> Batch:
        """The encoder's outputs [N, D], without augmentation, and the labels. Cached."""


class Context(Protocol):
    """What `Method.fit` may use. It offers no test, calibration or OOD data."""

    @property
    def task(self) -> Task: ...

    @property
    def blueprint(self) -> Blueprint: ...

    @property
    def device(self) -> torch.device: ...

    def train(self, stage: Stage, start: Trained | None = None) -> Trained:
        """Train a fresh network, or continue from `start`. Cached."""

    def learn(self, learner: Learner, folds: Sequence[Fold] = ()) -> Learned:
        """Fit it to these folds of the training rows, or else to all, scored on val. Cached."""

    def folds(self, count: int) -> list[Fold]:
        """Of the training rows, by group or in time where the data are. Few groups give fewer."""

    def fold(self, index: int, count: int) -> "Context":
        """A context that trains on the rows of that fold. The one after the last has all rows."""

    def rows(self, rows: np.ndarray) -> Iterator[Batch]:
        """These training examples, in their order."""

    def member(self, index: int) -> "Context":
        """A context with its own seed. Member 0 keeps this one's, and so shares its networks."""

    def noting_as(self, name: str) -> "Context":
        """A context whose notes and phases begin with this name."""

    def batches(self, split: Seen, as_in_training: bool = False) -> Iterator[Batch]:
        """The split in a fixed order, or else shuffled, batched and augmented as in training."""

    def note(self, **values: Any) -> None:
        """Record fitted values in run.json."""

    def warn(self, message: str) -> None:
        """Say why a result should not be trusted, and what to try."""


@dataclass(frozen=True, kw_only=True)
class Method(Options, ABC):
    """Subclass it as a frozen dataclass whose fields are the hyperparameters."""

    unhashed: ClassVar[tuple[str, ...]] = ("name", "ood_score", "error_score", "search_space")
    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    group: ClassVar[str] = "method"  # of the config
    # Roughly its time, as a multiple of the plain network's. Parallel sweeps start with the most.
    training_effort: ClassVar[float] = 1
    predicts_out_of_fold: ClassVar[bool] = False  # if so, it needs no rows held out
    reads_originals: ClassVar[bool] = False  # if so, a change to any raw cell redoes its runs

    name: str
    # The score that headlines use. Annotated as a Literal of all scores, it is checked early.
    ood_score: str
    # The score that ranks errors, for abstention. A config from before it existed has none.
    error_score: str | None = None
    search_space: SearchSpace = field(default=None, repr=False, compare=False)  # for tune.trials

    @property
    def trains_network(self) -> bool:
        """If not, neither the trainer nor the backbone's encoder shapes its result."""
        return True

    def check(self, blueprint: Blueprint) -> None:
        """Raise `UserError` if the method cannot work here. Runs before any training."""

    @abstractmethod
    def fit(self, ctx: Context) -> Predictor: ...

    def independent_fits(self) -> Sequence[Callable[[Context], object]]:
        """Cached parts of `fit` that need no other, so that idle workers can do them ahead."""
        return ()

    @abstractmethod
    def rebuild(self, blueprint: Blueprint) -> Predictor:
        """A predictor to load the saved state into. Empty buffers take their shapes from it."""

    def score_names(self) -> tuple[str, ...]:
        return get_args(get_type_hints(type(self))["ood_score"])
