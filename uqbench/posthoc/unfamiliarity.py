"""How far an input lies from the training inputs. A saved model's OOD flag rests on it.

It is the largest of three terms, each about 1 at the edge of the training data: the distance to
their nearest cluster, a value beyond their range, and a category that is new where few are.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from uqbench.core.stage import Batch
from uqbench.maths.clusters import Clusters

SCORE_PER_RANGE = 4  # a value scores 1 when it lies 1 / 4 of its training range beyond that range
_RARE_CHANCE = 0.05  # a new category scores 1 in a column where this share of rows has one
_MAX_CLUSTERED_ROWS = 6000
_N_PATCHES = 256  # that an image or a series is averaged down to
_LINEAR_STDS = 2  # beyond this many standard deviations, a heavy tail counts by its logarithm
_MAX_MAGNITUDE = 1e15  # whose square float32 still holds
_MIN_LOG_LENGTH_RANGE = 0.4

Span = tuple[int, int]  # the start and the end of one categorical column's inputs


class Bounds(nn.Module):
    """A score of values beyond their training range, and of categories that are new."""

    low: Tensor  # [D]
    high: Tensor  # [D]
    members: Tensor  # [D, K], which is 1 where an input belongs to categorical column k
    surprises: Tensor  # [K], the score of a new category in each

    def __init__(self) -> None:
        super().__init__()
        self.low = nn.Buffer(torch.empty(0))
        self.high = nn.Buffer(torch.empty(0))
        self.members = nn.Buffer(torch.empty(0))
        self.surprises = nn.Buffer(torch.empty(0))

    def set(self, low: Tensor, high: Tensor, category_counts: dict[Span, Tensor]) -> "Bounds":
        """Set the ranges, and for each categorical column the training rows of each category."""
        self.low = low
        self.high = high
        n_columns = len(category_counts) + 1  # one more, which scores 0, so that it is never empty
        self.members = torch.zeros(len(low), n_columns)
        self.surprises = torch.zeros(n_columns)
        for column, ((start, end), counts) in enumerate(category_counts.items()):
            self.members[start:end, column] = 1
            chance_of_new = ((counts == 1).sum() + 1) / (counts.sum() + 1)  # after Good and Turing
            self.surprises[column] = _RARE_CHANCE / chance_of_new
        return self

    def forward(self, values: Tensor) -> Tensor:
        # A constant input has no range. Its stand-in cancels below, and leaves its distance.
        ranges = torch.where(self.high > self.low, self.high - self.low, SCORE_PER_RANGE)
        excess = (self.low - values).maximum(values - self.high) / ranges
        is_new_category = values @ self.members < 0.5  # it leaves all its column's inputs 0
        range_score = SCORE_PER_RANGE * excess.amax(1)
        category_score = (is_new_category * self.surprises).amax(1)
        return range_score.maximum(category_score)


class Unfamiliarity(nn.Module):
    """The larger of an input's distance to the training clusters and its `Bounds`."""

    mean: Tensor  # [D], of the points that are clustered
    unit: Tensor  # [D], their scale

    def __init__(self) -> None:
        super().__init__()
        self.bounds = Bounds()
        self.clusters = Clusters()
        self.mean = nn.Buffer(torch.empty(0))
        self.unit = nn.Buffer(torch.empty(0))

    def standardised(self, points: Tensor) -> Tensor:
        """Return the points in the space of the clusters."""
        return ((points - self.mean) / (_LINEAR_STDS * self.unit)).asinh()

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.mean.numel():  # there were no inputs to fit it to
            return 0 * inputs[:, 0]
        if inputs.ndim == 2:
            inputs = inputs[:, : len(self.mean)]  # without the auxiliary ones
        points, values = _points_and_values(inputs)
        return self.clusters(self.standardised(points)).maximum(self.bounds(values))

    def fit(
        self, batches: Iterable[Batch], one_hot: Sequence[Span], is_text: bool, n_auxiliary: int = 0
    ) -> None:
        """Fit the bounds and the clusters to the training inputs.

        Args:
            batches: The training examples.
            one_hot: The inputs of each categorical column, which a new category leaves 0.
            is_text: Whether the inputs are embeddings of texts.
            n_auxiliary: How many inputs at the end of a vector, such as times, do not count.
        """
        parts = [inputs[:, : inputs.shape[1] - n_auxiliary].cpu() for inputs, _ in batches]
        if not parts[0].shape[1]:
            return
        is_vector = parts[0].ndim == 2
        point_parts, value_parts = zip(*map(_points_and_values, parts), strict=True)
        points = torch.cat(point_parts)
        values = torch.cat(value_parts)

        low, high = values.aminmax(dim=0)
        if is_vector:  # the last value is the log length, which may be the same for all embeddings
            low[-1] = low[-1].minimum(high[-1] - _MIN_LOG_LENGTH_RANGE)
        self.bounds.set(low, high, {span: values[:, slice(*span)].sum(0) for span in one_hot})

        std = points.std(0, correction=0)
        if is_vector and not is_text:
            # An indicator keeps the unit 1, or a rare category would be far from everything.
            is_indicator = ((points == 0) | (points == 1)).all(0)
            std = torch.where(is_indicator, 1, std)
        else:  # pixels and the dimensions of an embedding share one scale
            std = std.square().mean().sqrt().expand_as(std)
        self.mean = points.mean(0)
        self.unit = torch.where(std > 0, std, 1)

        shuffled = points[torch.randperm(len(points))]
        if is_text:
            self.clusters.fit_spherical(self.standardised(shuffled))
        else:
            self.clusters.fit(self.standardised(shuffled[:_MAX_CLUSTERED_ROWS]))


def _points_and_values(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points to cluster, and the values whose range counts.

    A vector is both, with its log length as one more value. An image or a series is averaged over
    patches for its point, and its values are statistics of each channel.
    """
    inputs = inputs.clamp(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    if inputs.ndim == 2:
        log_length = (inputs.square().mean(1, keepdim=True) + 1e-6).log() / 2
        return inputs, torch.cat([inputs, log_length], 1)
    images = inputs[:, :, None] if inputs.ndim == 3 else inputs  # a series is one row of pixels
    return _patch_means(images), _channel_statistics(images)


def _patch_means(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    patches_per_side = math.sqrt(_N_PATCHES)
    patch_height = math.ceil(height / patches_per_side)
    if height > 1:
        patch_width = math.ceil(width / patches_per_side)
    else:  # a series has all its patches in one row
        patch_width = math.ceil(width / _N_PATCHES)
    return avg_pool2d(images, (patch_height, patch_width)).flatten(1)


def _channel_statistics(images: Tensor) -> Tensor:
    """Return each channel's mean, contrast and roughness, and the logarithms of the last two."""
    pixels = images.flatten(2)
    mean = pixels.mean(2, keepdim=True)
    contrast = (pixels - mean).abs().mean(2)
    roughness = (pixels - pixels.roll(1, 2)).abs().mean(2)
    spreads = torch.cat([contrast, roughness], 1)
    log_spreads = (spreads + 1e-3).log()  # in which a blank image stands out
    return torch.cat([mean[:, :, 0], spreads, log_spreads], 1)
