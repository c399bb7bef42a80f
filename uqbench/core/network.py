"""Networks, and the backbones that build them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from uqbench.core.data import Data, Task
from uqbench.core.likelihoods import Categorical, Likelihood, likelihood_of
from uqbench.core.options import Options
from uqbench.core.texts import TextEncoder
from uqbench.system.errors import UserError


class Remarks(NamedTuple):
    notes: tuple[str, ...] = ()  # for the terminal
    warnings: tuple[str, ...] = ()


class Network(nn.Module):
    """An encoder that gives `width` features, and a head on them."""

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
    unhashed: ClassVar[tuple[str, ...]] = ("name",)

    name: str

    @abstractmethod
    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        """A fresh encoder and its number of features. Reads no weights."""

    def build(self, task: Task) -> Network:
        """A fresh network with a linear head. Behind a stem, `task` describes the stem's output."""
        encoder, width = self.encoder(task)
        likelihood = likelihood_of(task)
        network = Network(encoder, nn.Linear(width, likelihood.outputs), width)
        network.likelihood = likelihood
        return network

    def initialise(self, network: Network) -> None:
        """Load the weights that training starts from, if the backbone has any."""

    def stem(self, task: Task, with_weights: bool) -> nn.Module | None:
        """A frozen feature extractor ahead of the network. Its outputs are computed once."""
        return None

    def text_encoder_state(self, training: Sequence[str]) -> dict[str, Any]:
        """For a backbone that reads text: all that its encoder is built from."""
        raise NotImplementedError

    def text_encoder(self, state: dict[str, Any]) -> TextEncoder:
        raise NotImplementedError

    def text_encoder_identity(self, training: str) -> Any:
        """What decides that state, given the fingerprint of the training texts."""
        raise UserError(f"backbone={self.name} cannot read text. Use backbone=text.")

    @property
    def fits_stem(self) -> bool:
        """Whether its stem is fitted to the training inputs."""
        return False

    @property
    def has_stem(self) -> bool:
        return False

    def cache_identity(self) -> dict[str, Any]:
        """Its identity without what only names the weights, whose content `fingerprint` covers."""
        return self.identity()

    def fingerprint(self) -> str:
        """Covers the weights that live outside uqbench."""
        return ""

    @property
    def loads_weights(self) -> bool:
        return False

    @property
    def is_trained(self) -> bool:
        """Whether `initialise` gives a finished classifier, which the plain stage leaves alone."""
        return False

    def inspect(self, data: Data) -> Remarks:
        """Look at a user's weights beside the data, before any work. May raise `UserError`."""
        return Remarks()

    def as_images(self, task: Task) -> tuple[tuple[int, ...], list[nn.Module]]:
        """The shape of the inputs as images, and the layer that makes a series one grey image."""
        if task.modality == "series":
            return (1, *task.input_shape), [nn.Unflatten(1, (1, -1))]
        if task.modality != "image":
            raise UserError(
                f"backbone={self.name} needs images, but these inputs have the shape "
                f"{task.input_shape}. Use backbone=mlp or backbone=resffn."
            )
        return task.input_shape, []


def replace_modules(root: nn.Module, replacement: Callable[[nn.Module], nn.Module]) -> nn.Module:
    """Swap each leaf module under `root` for `replacement(leaf)`."""
    children = list(root.named_children())
    for name, child in children:
        setattr(root, name, replace_modules(child, replacement))
    return root if children else replacement(root)


def has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None
