"""The contract of a backbone that can put frozen image encoders ahead of its network."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.network import Backbone

Precision = Literal["auto", "float32", "bf16"]
Weights = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class ImageBackbone(Backbone):
    """A backbone whose stem, if it `has_stem`, is made of pretrained image encoders.

    The stem's weights are kept apart from the module, so that all runs can share one copy.
    """

    @abstractmethod
    def stem_weights(self, task: Task) -> Weights:
        """Fetch the stem's weights, or raise `UserError` if they cannot be had."""

    @abstractmethod
    def stem_weights_identity(self, task: Task) -> object:
        """Return all that decides the stem's weights."""

    @abstractmethod
    def stem(self, task: Task, weights: Weights, dtype: torch.dtype = torch.float32) -> nn.Module:
        """Build the stem. It computes in `dtype`, and takes and gives float32.

        If it joins several kinds of features, its `block_widths` has the width of each.
        """

    @property
    def title(self) -> str:
        """The stem's encoders, as a message names them."""
        return self.name

    @property
    def stem_parts(self) -> list[Self]:
        """The backbones whose features, side by side, are this one's. Each is cached by itself."""
        return [self]

    @property
    def stem_precision(self) -> Precision:
        """The precision in which a run computes its features. A stored model uses float32."""
        return "float32"


def has_image_stem(backbone: Backbone) -> bool:
    return isinstance(backbone, ImageBackbone) and backbone.has_stem
