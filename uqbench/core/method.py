"""A method is a short program that asks for trained networks and returns a predictor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol, get_args, get_type_hints

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task, TaskKind
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.learner import Learned, Learner
from uqbench.core.network import Backbone, Network, has_weights
from uqbench.core.options import Options, SearchSpace
from uqbench.core.prediction import LogitScore, Prediction, SampleScore
from uqbench.core.splitting import Fold
from uqbench.core.stage import Batch, Stage
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.notice import Notice

if TYPE_CHECKING:
    from uqbench.core.posthoc import Part

Seen = Literal["train", "val"]  # the only splits that a method can reach
Normalise = bool | Literal["auto"]  # whether features are scaled to length 1

BOTH_TASKS: tuple[TaskKind, ...] = ("classification", "regression")
MAX_SCORED_NETWORKS = 5  # a score is fitted to at most this many networks of one predictor

_BYTES_PER_WEIGHT = 20  # the weight, its gradient, Adam's two moments and a snapshot
_SCORES_OF_THE_OTHER_TASK = {
    "classification": get_args(DecomposedScore),
    "regression": get_args(Literal[LogitScore, SampleScore]),
}


class Predictor(nn.Module, ABC):
    """A fitted model: a module from a batch of inputs to a `Prediction` or a `Forecast`.

    Subclass it and write `forward`. Keep all fitted values in parameters and buffers, since only
    the state dict is saved.

    Attributes:
        out_of_fold: Set by a method that `predicts_out_of_fold`. It holds the predictions of the
            scored training rows, each by a model that did not train on that row.

    Example:
        >>> class Plain(Predictor):
        ...     def __init__(self, network):
        ...         super().__init__()
        ...         self.network = network
        ...
        ...     def forward(self, inputs):
        ...         return Prediction.from_logits(self.network(inputs))
        >>> Plain(nn.Linear(4, 3))(torch.zeros(2, 4)).log_probs.shape
        torch.Size([2, 3])
    """

    out_of_fold: Prediction | Forecast | None = None

    @abstractmethod
    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        """Predict a batch of N inputs, which are scaled as they were in training."""

    def networks(self) -> list[Network]:
        """Return the networks that a `Score` is fitted to, each separately."""
        networks = [module for module in self.modules() if isinstance(module, Network)]
        return networks[:MAX_SCORED_NETWORKS]

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        """Return the features that a `Score` reads: a tensor [N, D] for each of `networks()`.

        Without any network, the flattened inputs are the features. Override it to offer others.

        Args:
            inputs: A batch of N inputs, as `forward` gets it.

        Example:
            To score the logits in place of the encoder's output::

                def features_of(self, inputs):
                    return [self.network(inputs)]
        """
        networks = self.networks()
        if not networks:
            return [inputs.flatten(1)]
        return [network.encoder(inputs) for network in networks]

    def with_features(self, inputs: Tensor) -> tuple[Prediction | Forecast, list[Tensor]]:
        """Return the prediction and the features. A subclass may get both from one pass."""
        return self(inputs), self.features_of(inputs)


@dataclass(frozen=True)
class Blueprint:
    """What is known of a model before training, and after loading a run without its data.

    `Method.check` and `Method.rebuild` get one, and `Method.fit` finds it in `ctx.blueprint`. Each
    `require_...` raises a `UserError` that says what to change.

    Args:
        task: The shape of the inputs, and the classes or the target.
        backbone: What builds the network.
        n_val: The number of validation examples. It is 0 while a saved model is loaded.
        device_bytes: The memory of the GPU, if one is used.
        stops_early: Whether the trainer has `epochs=best`.

    Example:
        In a method that needs validation examples, and predicts with the plain network::

            def check(self, blueprint):
                blueprint.require_validation("method=mine")

            def rebuild(self, blueprint):
                return MyPredictor(blueprint.network())
    """

    task: Task
    backbone: Backbone
    n_val: int
    device_bytes: float = math.inf
    stops_early: bool = False

    def network(self, *stages: Stage) -> Network:
        """Return an untrained network of the shape that training would give.

        Args:
            *stages: The stages of training, in order. Each may change the network, such as its
                head. Without any, it is the plain network.

        Example:
            `blueprint.network(MyStage())` can load the state of `ctx.train(MyStage()).network()`.
        """
        network = self.backbone.build(self.task)
        for stage in stages:
            network = stage.build(network, self.task)
        return network

    @property
    def has_encoder(self) -> bool:
        """Whether there is an encoder to train, which a frozen stem and the identity lack."""
        return has_weights(self.network().encoder)

    def normalises(self, option: Normalise) -> bool:
        """Return whether to scale features to length 1, where `auto` means only those of images.

        The length of an image's features shows its contrast, which misleads. That of a vector's
        features shows how far out it lies.
        """
        if option == "auto":
            return self.task.modality == "image" or self.backbone.has_stem
        return option

    def require_memory(self, n_bytes: float, what: str, fix: str) -> None:
        """Refuse `what` if it needs more memory than there is, and suggest `fix`."""
        require_memory(n_bytes, what, fix, self.device_bytes)

    def require_network(self) -> None:
        """Refuse a backbone that is too large to train, or that cannot take these inputs."""
        backbone = self.backbone
        if not (backbone.has_stem or backbone.loads_weights or backbone.outside_code()):
            with torch.device("meta"):  # counts the weights without allocating them
                n_weights = sum(weights.numel() for weights in self.network().parameters())
            sizes = [
                f"backbone.{name}={value}"
                for name, value in vars(backbone).items()
                if type(value) is int
            ]
            what = f"Training {n_weights:,} weights ({', '.join(sizes)})"
            self.require_memory(_BYTES_PER_WEIGHT * n_weights, what, "Use a smaller backbone.")
        self.network()

    def require_covariances(self, count: int) -> None:
        """Refuse to fit `count` covariance matrices of the features, if memory is too small."""
        width = self.network().width
        n_bytes = 4 * 8 * count * width**2  # covariances, their jittered copy, factors and inverses
        what = f"Fitting {count} covariances of {width} features"
        self.require_memory(n_bytes, what, "Use a backbone with fewer features.")

    def require_examples(self, minimum: int, choice: str) -> None:
        """Refuse `choice`, such as `method=ddu`, if a class has too few training examples."""
        counts = zip(self.task.class_counts, self.task.class_names, strict=True)
        count, name = min(counts, default=(minimum, ""))
        if count < minimum:
            raise UserError(
                f"{choice} needs {minimum} or more training examples of each class, and the "
                f"class {name} has {count}. Add examples, or leave the class out."
            )

    def require_supported_task(self, choice: "Method | Part") -> None:
        """Refuse a method, a score or a calibrator that is meant for the other task."""
        kind = self.task.kind
        if kind not in choice.supported_tasks:
            has = f"the numeric target {self.task.target.name}" if self.task.target else "classes"
            raise UserError(
                f"{choice.group}={choice.name} is for {' and '.join(choice.supported_tasks)}, but "
                f"these data have {has}. Choose a {choice.group} for {kind}."
            )
        if isinstance(choice, BothTasksMethod):
            choice.require_scores_of_task(kind)

    def require_vectors(self, method: str) -> None:
        """Refuse the method of this name unless the inputs are vectors."""
        if self.task.modality != "vector":
            raise UserError(
                f"method={method} needs a table, vectors or frozen features, and these inputs are "
                f"{self.task.modality.removesuffix('s')}s. Add backbone=frozen, or choose "
                "another method."
            )

    def require_validation(self, purpose: str) -> None:
        """Refuse `purpose`, such as an option's name, if there is no validation split."""
        if not self.n_val:
            raise UserError(f"{purpose} needs a validation split: set dataset.val above 0.")


class Trained(Protocol):
    """The result of one stage of training, as `Context.train` returns it."""

    def network(self) -> Network:
        """Return a private copy of the trained network, in eval mode."""

    def features(self, split: Seen) -> Batch:
        """Return the encoder's outputs [N, D] on a split, and its labels.

        They are cached, and the inputs are not augmented.

        Args:
            split: "train" or "val".

        Example:
            `features, labels = ctx.train(Stage()).features("train")`
        """


class Context(Protocol):
    """All that `Method.fit` may use: training, the training and validation data, and a log.

    uqbench makes it. It offers no test, calibration or OOD data, so a method cannot leak them.

    Example:
        In a method that scores an input by its distance from the mean training feature::

            def fit(self, ctx):
                trained = ctx.train(Stage())
                features, labels = trained.features("train")
                ctx.note(mean_length=features.norm(dim=1).mean().item())
                return MyPredictor(trained.network(), features.mean(0))
    """

    @property
    def task(self) -> Task:
        """The shape of the inputs, and the classes or the target."""

    @property
    def blueprint(self) -> Blueprint:
        """The task and the backbone, as `Method.rebuild` will get them."""

    @property
    def device(self) -> torch.device:
        """The device that networks and batches are on."""

    def train(self, stage: Stage, start: Trained | None = None) -> Trained:
        """Train a network, or take it from the cache.

        Args:
            stage: How to train. `Stage()` gives the plain network, which post-hoc methods share.
            start: An earlier result to continue from, in place of a fresh network.

        Example:
            `network = ctx.train(MyFineTuning(), start=ctx.train(Stage())).network()`
        """

    def learn(self, learner: Learner, folds: Sequence[Fold] = ()) -> Learned:
        """Fit a learner to each fold of the training rows, or take the result from the cache.

        Without folds, it is fitted to all training rows, and scored on the validation split.
        """

    def folds(self, count: int) -> list[Fold]:
        """Split the training rows into `count` folds, or fewer if there are few groups.

        The folds keep groups together and respect the order in time, where the data have those.
        """

    def fold(self, index: int, count: int) -> "Context":
        """Return a context that trains on `folds(count)[index]`.

        The index after the last fold gives a context that trains on all rows.
        """

    def rows(self, rows: np.ndarray) -> Iterator[Batch]:
        """Yield the training examples at these indices, in batches and in this order."""

    def member(self, index: int, consecutive: bool = False) -> "Context":
        """Return a context with a seed of its own, for one member of an ensemble.

        Args:
            index: The member's number. Member 0 keeps this context's seed, and so its networks.
            consecutive: Whether the seed is this one plus `index`. The member then shares its
                networks with the run of that seed.

        Example:
            `networks = [ctx.member(i).train(Stage()).network() for i in range(5)]`
        """

    def with_log_prefix(self, name: str) -> "Context":
        """Return a context whose notes and training phases are logged under the prefix `name.`."""

    def batches(self, split: Seen, as_in_training: bool = False) -> Iterator[Batch]:
        """Yield a split's inputs and labels in batches.

        Args:
            split: "train" or "val".
            as_in_training: Whether to shuffle, batch and augment as training does. Otherwise the
                order is fixed.

        Example:
            `logits = torch.cat([network(inputs) for inputs, labels in ctx.batches("val")])`
        """

    def note(self, **values: object) -> None:
        """Record fitted values under `fitted` in run.json.

        Args:
            **values: Numbers, texts, or lists and dicts of them, by name.

        Example:
            `ctx.note(temperature=1.3)`
        """

    def warn(self, message: Notice | str) -> None:
        """Tell the user why the result should not be trusted, and what to try.

        Args:
            message: A sentence or two. The built-in methods give a `Notice`, which has a code.

        Example:
            `ctx.warn("The search did not converge. Raise method.steps.")`
        """


@dataclass(frozen=True, kw_only=True)
class Method(Options, ABC):
    """A way to fit a model that knows its uncertainty.

    Subclass it as a frozen dataclass whose fields are the hyperparameters, and write `fit` and
    `rebuild`. The report shows the first paragraph of the subclass's docstring. Set
    `supported_tasks` for a numeric target. Each of the properties below may be overridden by a
    plain class attribute, as in `training_effort = 5`.

    Args:
        name: The method's name in tables and folders.
        ood_score: The score that headlines use to flag unfamiliar inputs. Annotate it as a
            `Literal` of all the method's scores, and a typo is caught before training.
        error_score: The score that ranks errors, for abstention. With None, `ood_score` does.
        search_space: The values that `tune.trials` may try for each option.

    Example:
        >>> from uqbench.core.predictors import ScoredNetwork
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Cooled(Method):
        ...     '''The plain network, at a fixed temperature.'''
        ...
        ...     temperature: float
        ...
        ...     def fit(self, ctx):
        ...         return ScoredNetwork(ctx.train(Stage()).network(), self.temperature)
        ...
        ...     def rebuild(self, blueprint):
        ...         return ScoredNetwork(blueprint.network())
        >>> Cooled(name="cooled", ood_score="entropy", temperature=2.0).identity()
        {'class': 'Cooled', 'temperature': 2.0}
    """

    unhashed: ClassVar[tuple[str, ...]] = ("name", "ood_score", "error_score", "search_space")
    supported_tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    group: ClassVar[str] = "method"  # its key in the config

    name: str
    ood_score: str
    error_score: str | None = None
    search_space: SearchSpace = field(default=None, repr=False, compare=False)

    @property
    def trains_network(self) -> bool:
        """Whether the trainer and the backbone's encoder affect the method's result."""
        return True

    @property
    def training_effort(self) -> float:
        """The rough fitting time, in plain networks. Sweeps start with the slowest methods."""
        return 1

    @property
    def predicts_out_of_fold(self) -> bool:
        """Whether the predictor has `out_of_fold`, which can stand in for an empty split."""
        return False

    @property
    def fits_on_folds(self) -> bool:
        """Whether the method fits a model to each of several folds of the training rows."""
        return self.predicts_out_of_fold

    @property
    def reads_originals(self) -> bool:
        """Whether the method reads a table's raw cells, so that changing one redoes its runs."""
        return False

    def check(self, blueprint: Blueprint) -> None:
        """Raise `UserError` if the method cannot work here. It runs before any training.

        Args:
            blueprint: The task, the backbone and the size of the validation split.

        Example:
            `blueprint.require_validation("method=mine")`
        """

    @abstractmethod
    def fit(self, ctx: Context) -> Predictor:
        """Fit the model, and return it.

        Args:
            ctx: What trains networks and gives the training and validation data.

        Example:
            `return MyPredictor(ctx.train(Stage()).network())`
        """

    @abstractmethod
    def rebuild(self, blueprint: Blueprint) -> Predictor:
        """Return an unfitted predictor, into which the saved state is then loaded.

        Its empty buffers take the shapes that were saved.

        Args:
            blueprint: The task and the backbone. There are no data.

        Example:
            `return MyPredictor(blueprint.network())`
        """

    def independent_fits(self) -> Sequence[Callable[[Context], object]]:
        """Return the cached parts of `fit` that need no other, so that idle workers can run them.

        Example:
            `return [lambda ctx, i=i: ctx.member(i).train(Stage()) for i in range(5)]`
        """
        return ()

    def score_names(self, task: TaskKind | None = None) -> tuple[str, ...]:
        """Return the method's score names in one task, or in any. Empty means unknown.

        By default, they come from the `Literal` that `ood_score` is annotated with.
        """
        return get_args(get_type_hints(type(self))["ood_score"])


@dataclass(frozen=True, kw_only=True)
class BothTasksMethod(Method):
    """A method for classes and for numbers, whose `ood_score` lists the scores of both tasks."""

    supported_tasks = BOTH_TASKS

    def score_names(self, task: TaskKind | None = None) -> tuple[str, ...]:
        unavailable = _SCORES_OF_THE_OTHER_TASK[task] if task else ()
        return tuple(name for name in super().score_names() if name not in unavailable)

    def require_scores_of_task(self, task: TaskKind) -> None:
        """Refuse an OOD score or an error score that the method gives only in the other task."""
        declared = {"ood_score": self.ood_score}
        # The config gives every method one of these as its default, whatever the task.
        if self.error_score and self.error_score not in ("one_minus_max_prob", "spread"):
            declared["error_score"] = self.error_score
        for option, name in declared.items():
            if name in _SCORES_OF_THE_OTHER_TASK[task]:
                raise UserError(
                    f"method.{option}={name} is not a score of {self.name} in {task}. "
                    f"Choose from: {', '.join(self.score_names(task))}."
                )
