"""Gal and Ghahramani (2016), Dropout as a Bayesian Approximation.

Train with dropout after every activation, keep it on when predicting, and average the passes.
Within a pass all inputs share their masks, so each pass is one sampled network.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.method import Predictor
from uqbench.core.network import Network, replace_modules
from uqbench.core.options import Fraction, Many
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.predictors import with_top_class_variance
from uqbench.core.stage import Stage
from uqbench.maths.sampling import new_seed
from uqbench.methods.single_stage import SingleStage

_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh)


class MaskTape:
    """The dropout masks of all passes, in the order of their use.

    They are drawn during the first batch, and replayed for every later one.
    """

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._masks: list[Tensor] = []
        self._position = 0

    def rewind(self) -> None:
        self._position = 0

    def next(self, shape: torch.Size, rate: float) -> Tensor:
        """Return the next mask, which is true for the units that are kept."""
        if self._position == len(self._masks):
            self._masks.append(torch.rand(shape, generator=self._generator) >= rate)
        self._position += 1
        return self._masks[self._position - 1]


class Mask(nn.Module):
    """Dropout that stays on in eval mode while it has a tape to take its masks from."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.tape: MaskTape | None = None

    def forward(self, values: Tensor) -> Tensor:
        if self.training:
            kept = torch.rand_like(values).ge_(self.rate)
        elif self.tape is not None:
            kept = self.tape.next(values.shape[1:], self.rate).to(values)
        else:
            return values
        return values * kept.div_(1 - self.rate)


@dataclass(frozen=True, kw_only=True)
class DropoutStage(Stage):
    """Plain training, with dropout after each of the encoder's activations."""

    rate: float

    def build(self, network: Network, task: Task) -> Network:
        def masked(layer: nn.Module) -> nn.Module:
            if isinstance(layer, _ACTIVATIONS):
                return nn.Sequential(layer, Mask(self.rate))
            return layer

        network.encoder = replace_modules(network.encoder, masked)
        if not _masks(network):  # an encoder with no activation modules: drop its features
            network.encoder = nn.Sequential(network.encoder, Mask(self.rate))
        return network


class DropoutPredictor(Predictor):
    """The average of several passes with dropout, whose masks follow from a saved seed."""

    def __init__(self, network: Network, samples: int) -> None:
        super().__init__()
        self.network = network
        self.samples = samples
        self.seed = nn.Buffer(new_seed())
        self._tape: MaskTape | None = None

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        return with_top_class_variance(Prediction.from_samples(self.passes(inputs)))

    def passes(self, inputs: Tensor) -> Tensor:
        """Return the outputs [S, N, O] of all passes."""
        if self._tape is None:  # a saved seed is loaded only after __init__
            self._tape = MaskTape(int(self.seed))
        self._tape.rewind()
        self._set_tape(self._tape)
        return torch.stack([self.network(inputs) for _ in range(self.samples)])

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        """Return the features without dropout."""
        self._set_tape(None)
        return super().features_of(inputs)

    def _set_tape(self, tape: MaskTape | None) -> None:
        for mask in _masks(self.network):
            mask.tape = tape


@dataclass(frozen=True, kw_only=True)
class Dropout(SingleStage):
    """The average of the predictions of one network with random units switched off."""

    stage_type = DropoutStage

    ood_score: Literal[SampleScore, "top_class_variance"]
    rate: Fraction
    samples: Many

    def predictor(self, network: Network) -> Predictor:
        return DropoutPredictor(network, self.samples)


def _masks(network: Network) -> list[Mask]:
    return [module for module in network.modules() if isinstance(module, Mask)]
