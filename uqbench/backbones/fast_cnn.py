"""After Jordan (2024), 94% on CIFAR-10 in 3.29 Seconds on a Single GPU.

A fixed first layer whitens patches of 2x2 pixels, and every later filter starts as the identity.
So training begins with decorrelated signals in all layers, and needs only a few epochs.

Unlike the paper's network, each stage ends in a residual block, and the last pooling takes the mean
and not the maximum. Without those, the density of the features tells nothing about an image.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, cast

import torch
from annotated_types import MinLen
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d

from uqbench.backbones.layers import Activation, Residual, activation, conv3x3
from uqbench.core.data import Task
from uqbench.core.network import Backbone, Network
from uqbench.core.options import Size
from uqbench.maths.winograd import winograd_conv
from uqbench.system.errors import UserError

_PATCH_SIDE = 2
_JITTER = 5e-4  # as a share of the mean variance; it limits how far noise is amplified
_MAX_PATCHES = 500_000
_MIN_WINOGRAD_IMAGES = 32  # for fewer, transforming the filters costs more than it gains


@dataclass(frozen=True, kw_only=True)
class FastCNN(Backbone):
    """Whitened patches, and a stage for each of `widths` that halves the image's sides."""

    widths: Annotated[tuple[Size, ...], MinLen(1)]
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        (colours, *sides), reshaping = self.as_images(task)
        if min(sides) < _PATCH_SIDE:
            raise UserError(
                f"backbone={self.name} needs images of at least {_PATCH_SIDE}x{_PATCH_SIDE} "
                f"pixels, but these inputs have the shape {task.input_shape}. Use backbone=cnn."
            )
        whitening = PatchWhitening(colours)
        layers = nn.Sequential(*reshaping, whitening, self._activation())
        channels = len(whitening.filters)
        rows, columns = (side - _PATCH_SIDE + 1 for side in sides)
        for width in self.widths:
            # Pooling first leaves the next layers a quarter of the work.
            pooled = min(rows, columns) > 1
            layers.append(QuickConv(channels, width, pooled))
            if pooled:
                rows, columns = rows // 2, columns // 2
            layers.extend(self._norm_and_activation(width))
            second = QuickConv(width, width, pooled=False)
            layers.append(Residual(second, *self._norm_and_activation(width)))
            channels = width
        # Unlike `mean`, a pooling layer gives its gradient in the quick channels-last layout.
        layers.extend([nn.AvgPool2d((rows, columns)), nn.Flatten()])
        return layers.to(memory_format=torch.channels_last), channels

    def fit_to_inputs(self, network: Network, batches: Iterable[Tensor]) -> None:
        layers = cast(nn.Sequential, network.encoder)
        for index, layer in enumerate(layers):
            if isinstance(layer, PatchWhitening):
                layer.fit(map(layers[:index], batches))

    def _norm_and_activation(self, channels: int) -> list[nn.Module]:
        return [nn.BatchNorm2d(channels), self._activation()]

    def _activation(self) -> nn.Module:
        return QuickGELU() if self.activation == "gelu" else activation(self.activation)


class PatchWhitening(nn.Module):
    """A fixed convolution that gives each patch's principal components, scaled to variance 1.

    Each component comes with both signs, so that the activation after it loses nothing.
    """

    def __init__(self, colours: int) -> None:
        super().__init__()
        n_filters = 2 * colours * _PATCH_SIDE**2
        self.filters: Tensor = nn.Buffer(torch.randn(n_filters, colours, _PATCH_SIDE, _PATCH_SIDE))
        self.offsets: Tensor = nn.Buffer(torch.zeros(n_filters))

    @torch.no_grad()
    def fit(self, batches: Iterable[Tensor]) -> None:
        """Fit to the patches of as many of these batches of images as are needed."""
        parts: list[Tensor] = []
        for images in batches:
            windows = images.cpu().unfold(2, _PATCH_SIDE, 1).unfold(3, _PATCH_SIDE, 1)
            parts.append(windows.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2))
            if sum(map(len, parts)) >= _MAX_PATCHES:
                break
        patches = torch.cat(parts).double()  # [N, colours * 4]
        variances, directions = torch.linalg.eigh(patches.T.cov(correction=0))
        jitter = _JITTER * variances.mean().item() or 1.0
        whitener = (directions / (variances + jitter).sqrt()).T
        # Large entries must cancel here, so rounding them only in bfloat16 training would give
        # other components than predictions get.
        filters = torch.cat([whitener, -whitener]).bfloat16().double()
        self.filters.copy_(filters.view(self.filters.shape))
        self.offsets.copy_((-filters @ patches.mean(0)).bfloat16())

    def forward(self, images: Tensor) -> Tensor:
        return conv2d(images, self.filters, self.offsets)


class QuickConv(nn.Module):
    """A 3x3 convolution that starts as the identity, and if `pooled`, the maxima over 2x2 pixels.

    On a processor, Winograd's algorithm takes half the time of the direct one.
    """

    def __init__(self, inputs: int, outputs: int, pooled: bool) -> None:
        super().__init__()
        self.conv = conv3x3(inputs, outputs)
        nn.init.dirac_(self.conv.weight[:inputs])  # any further filters stay random
        self.pooled = pooled

    def forward(self, images: Tensor) -> Tensor:
        if self._can_take_winograd(images):
            return winograd_conv(images, self.conv.weight, self.pooled)
        outputs = self.conv(images)
        return max_pool2d(outputs, 2) if self.pooled else outputs

    def _can_take_winograd(self, images: Tensor) -> bool:
        if torch.compiler.is_compiling() or not images.is_cpu:  # an export compiles too
            return False
        if torch.is_autocast_enabled("cpu"):  # bfloat16 has too few digits
            return False
        if not isinstance(self.conv, nn.Conv2d):  # a method has put its own layer here
            return False
        # A prediction with gradients is Laplace's, whose hooks need the layer itself to be called.
        is_hooked = torch.is_grad_enabled() and not self.training
        return len(images) >= _MIN_WINOGRAD_IMAGES and not is_hooked


class QuickGELU(nn.GELU):
    """GELU for images with their channels last in memory.

    Torch takes its quick kernel for the gradient only if the axes are in the order of the memory.
    """

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return super().forward(images)
        return super().forward(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
