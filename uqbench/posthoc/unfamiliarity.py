"""How far an input lies from the training inputs. A saved model's OOD flag rests on it.

It is the largest of three signs, each about 1 at the edge of the training data: the distance to
their nearest cluster, a value beyond their range, and a category that is new where few are.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from uqbench.core.stage import Batch
from uqbench.maths.clusters import Clusters

RANGE_PARTS = 4  # a value scores 1 when it lies this part of the range beyond it
_CLUSTERED = 6000
_PATCHES = 256  # that an image or a series is averaged over
_LINEAR_DEVIATIONS = 2  # beyond them, a heavy tail counts by its logarithm
_RARE_CHANCE = 0.05  # a new category scores 1 in a column where this share of rows has one
_LARGEST = 1e15  # whose square float32 still holds
_LEAST_LOG_RANGE = 0.4


class Bounds(nn.Module):
    """The signs that need only each input's range, and how often a category is new."""

    low: Tensor
    high: Tensor
    members: Tensor
    surprises: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.low, self.high = nn.Buffer(torch.empty(0)), nn.Buffer(torch.empty(0))  # [D]
        self.members = nn.Buffer(torch.empty(0))  # [D, columns of categories]
        self.surprises = nn.Buffer(torch.empty(0))

    def set(self, low: Tensor, high: Tensor, counts: dict[tuple[int, int], Tensor]) -> "Bounds":
        """`counts` has the rows of each category, by the span of its column's inputs."""
        self.low, self.high = low, high
        self.members = torch.zeros(len(low), len(counts) + 1)  # one more, so that it is not empty
        self.surprises = torch.zeros(len(counts) + 1)
        for column, ((start, end), own) in enumerate(counts.items()):
            self.members[start:end, column] = 1
            chance = ((own == 1).sum() + 1) / (own.sum() + 1)  # Good and Turing's estimate
            self.surprises[column] = _RARE_CHANCE / chance
        return self

    def forward(self, values: Tensor) -> Tensor:
        ranges = torch.where(self.high > self.low, self.high - self.low, RANGE_PARTS)
        beyond = (self.low - values).maximum(values - self.high) / ranges
        is_new = values @ self.members < 0.5
        return (RANGE_PARTS * beyond.amax(1)).maximum((is_new * self.surprises).amax(1))


class Unfamiliarity(nn.Module):
    mean: Tensor
    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.bounds, self.clusters = Bounds(), Clusters()
        self.mean, self.unit = nn.Buffer(torch.empty(0)), nn.Buffer(torch.empty(0))

    def standardised(self, points: Tensor) -> Tensor:
        return ((points - self.mean) / (_LINEAR_DEVIATIONS * self.unit)).asinh()

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.mean.numel():  # there is nothing to measure it by
            return 0 * inputs[:, 0]
        points, values = _described(inputs[:, : len(self.mean)] if inputs.ndim == 2 else inputs)
        return self.clusters(self.standardised(points)).maximum(self.bounds(values))

    def fit(
        self,
        examples: Iterable[Batch],
        one_hot: Sequence[tuple[int, int]],
        of_texts: bool,
        n_aside: int = 0,
    ) -> None:
        """`one_hot` has the spans of inputs that a new category leaves 0.

        The last `n_aside` inputs of a vector do not count.
        """
        batches = [inputs[:, : inputs.shape[1] - n_aside].cpu() for inputs, _ in examples]
        if not batches[0].shape[1]:
            return
        points, values = map(torch.cat, zip(*map(_described, batches), strict=True))
        is_vector = batches[0].ndim == 2
        low, high = values.aminmax(dim=0)
        if is_vector:  # embeddings may all have one length
            low[-1] = low[-1].minimum(high[-1] - _LEAST_LOG_RANGE)
        counts = {span: values[:, slice(*span)].sum(0) for span in one_hot}
        self.bounds.set(low, high, counts)

        spread = points.std(0, correction=0)
        if is_vector and not of_texts:  # a rare category would otherwise be far from everything
            spread = torch.where(((points == 0) | (points == 1)).all(0), 1, spread)
        else:
            spread = spread.square().mean().sqrt().expand_as(spread)
        self.mean, self.unit = points.mean(0), torch.where(spread > 0, spread, 1)
        points = points[torch.randperm(len(points))]
        if of_texts:
            self.clusters.fit_round(self.standardised(points))
        else:
            self.clusters.fit(self.standardised(points[:_CLUSTERED]))


def _described(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The points to cluster, and the values whose range counts."""
    inputs = inputs.clamp(-_LARGEST, _LARGEST)
    if inputs.ndim == 2:
        log_length = (inputs.square().mean(1, keepdim=True) + 1e-6).log() / 2
        return inputs, torch.cat([inputs, log_length], 1)
    images = inputs[:, :, None] if inputs.ndim == 3 else inputs
    height, width = images.shape[2:]
    down = math.ceil(height / math.sqrt(_PATCHES))
    across = math.ceil(width / (math.sqrt(_PATCHES) if height > 1 else _PATCHES))
    pixels = images.flatten(2)
    mean, steps = pixels.mean(2, keepdim=True), pixels - pixels.roll(1, 2)
    spreads = torch.cat([(pixels - mean).abs().mean(2), steps.abs().mean(2)], 1)
    summaries = mean[:, :, 0], spreads, (spreads + 1e-3).log()  # the last shows a blank image
    return avg_pool2d(images, (down, across)).flatten(1), torch.cat(summaries, 1)
