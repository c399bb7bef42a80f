"""Networks, and the backbones that build them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from uqbench.core.data import Data, Task
from uqbench.core.likelihoods import Categorical, Likelihood, default_likelihood
from uqbench.core.options import Options
from uqbench.core.texts import TextEncoder
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice


class Remarks(NamedTuple):
    """What a backbone has to say about its weights and the data, before any training."""

    notes: tuple[Notice, ...] = ()  # only for the terminal
    warnings: tuple[Notice, ...] = ()  # also kept with the run


class Network(nn.Module):
    """An encoder that turns inputs into features, and a head that turns those into outputs.

    A backbone builds it with a linear head, and a stage's `build` may replace either part. Its
    `likelihood` has the plain loss of the outputs, for classes or for a numeric target.

    Args:
        encoder: A module from a batch of inputs to features [N, width].
        head: A module from the features to the outputs, such as logits [N, C].
        width: The number of features.

    Example:
        >>> import torch
        >>> encoder = nn.Sequential(nn.Linear(4, 16), nn.ReLU())
        >>> network = Network(encoder, nn.Linear(16, 3), width=16)
        >>> network(torch.zeros(5, 4)).shape
        torch.Size([5, 3])
    """

    likelihood: Likelihood = Categorical()
    head: Any  # a stage may put any module here, and call methods of its own on it

    def __init__(self, encoder: nn.Module, head: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.width = width

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.encoder(inputs))


@dataclass(frozen=True, kw_only=True)
class Backbone(Options, ABC):
    """The options of a network's architecture, and the means to build it.

    A subclass needs only `encoder`. It may also put a stem ahead of the network: a frozen encoder
    whose outputs are computed once and cached. For images, that takes an `ImageBackbone`.
    """

    unhashed: ClassVar[tuple[str, ...]] = ("name",)

    name: str

    @abstractmethod
    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        """Return a fresh encoder and its number of features, without reading any weights."""

    def build(self, task: Task) -> Network:
        """Return a fresh network with a linear head. Behind a stem, `task` is about its output."""
        encoder, width = self.encoder(task)
        likelihood = default_likelihood(task)
        network = Network(encoder, nn.Linear(width, likelihood.outputs), width)
        network.likelihood = likelihood
        return network

    def initialise(self, network: Network) -> None:
        """Load the weights that training starts from, if the backbone has any."""

    def fit_to_inputs(self, network: Network, batches: Iterable[Tensor]) -> None:
        """Fit any fixed layers to the training inputs, which come in a shuffled order."""

    def text_encoder_state(self, training_texts: Sequence[str]) -> Mapping[str, object]:
        """Fit or fetch the stem for texts, and return it as plain data and tensors."""
        raise NotImplementedError

    def text_encoder(self, state: Mapping[str, object]) -> TextEncoder:
        """Build the stem for texts from what `text_encoder_state` has returned."""
        raise NotImplementedError

    def text_encoder_identity(self, texts_digest: str) -> object:
        """Return all that decides the text encoder's state, given a hash of the training texts."""
        raise UserError(f"backbone={self.name} cannot read text. Use backbone=text.")

    @property
    def fits_stem(self) -> bool:
        """Whether the backbone's stem is fitted to the training inputs."""
        return False

    @property
    def has_stem(self) -> bool:
        return False

    def cache_identity(self) -> dict[str, object]:
        """Return the identity without any name of the weights, which `fingerprint` covers."""
        return self.identity()

    def fingerprint(self) -> str:
        """Return a hash of the weights that the backbone loads from outside uqbench."""
        return ""

    @property
    def loads_weights(self) -> bool:
        """Whether `initialise` replaces the random weights of the encoder."""
        return False

    @property
    def is_trained(self) -> bool:
        """Whether `initialise` gives a finished classifier, which the plain stage leaves alone."""
        return False

    def inspect(self, data: Data) -> Remarks:
        """Check a user's weights against the data before any work. It may raise `UserError`."""
        return Remarks()

    def as_images(self, task: Task) -> tuple[tuple[int, ...], list[nn.Module]]:
        """Return the inputs' shape as images, and any layer that makes a series one grey image."""
        if task.modality == "series":
            return (1, *task.input_shape), [nn.Unflatten(1, (1, -1))]
        if task.modality != "image":
            raise UserError(
                f"backbone={self.name} needs images, but these inputs have the shape "
                f"{task.input_shape}. Use backbone=mlp or backbone=resffn."
            )
        return task.input_shape, []


def replace_modules(root: nn.Module, replacement: Callable[[nn.Module], nn.Module]) -> nn.Module:
    """Swap each leaf module under `root` for `replacement(leaf)`, and return the new root."""
    children = list(root.named_children())
    for name, child in children:
        setattr(root, name, replace_modules(child, replacement))
    return root if children else replacement(root)


def has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None
