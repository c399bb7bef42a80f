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


class Tape:
    """The masks of all passes. They are drawn at the first batch, and replayed for the others."""

    def __init__(self, seed: int) -> None:
        self._generator, self._masks = torch.Generator().manual_seed(seed), list[Tensor]()
        self.place = 0

    def next(self, shape: torch.Size, rate: float) -> Tensor:
        if self.place == len(self._masks):
            self._masks.append(torch.rand(shape, generator=self._generator) >= rate)
        self.place += 1
        return self._masks[self.place - 1]


class Mask(nn.Module):
    """Dropout that eval mode turns off only while it has no tape."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.tape: Tape | None = None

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
    rate: float

    def build(self, network: Network, task: Task) -> Network:
        def masked(layer: nn.Module) -> nn.Module:
            return (
                nn.Sequential(layer, Mask(self.rate)) if isinstance(layer, _ACTIVATIONS) else layer
            )

        network.encoder = replace_modules(network.encoder, masked)
        if not _masks(network):  # an encoder with no activation modules: drop its features
            network.encoder = nn.Sequential(network.encoder, Mask(self.rate))
        return network


class DropoutPredictor(Predictor):
    def __init__(self, network: Network, samples: int) -> None:
        super().__init__()
        self.network, self.samples = network, samples
        self.seed = nn.Buffer(new_seed())
        self._tape: Tape | None = None

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        return with_top_class_variance(Prediction.from_samples(self.passes(inputs)))

    def passes(self, inputs: Tensor) -> Tensor:
        if self._tape is None:  # only now is a saved seed loaded
            self._tape = Tape(int(self.seed))
        self._tape.place = 0
        self._play(self._tape)
        return torch.stack([self.network(inputs) for _ in range(self.samples)])

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        self._play(None)
        return super().features_of(inputs)

    def _play(self, tape: Tape | None) -> None:
        for mask in _masks(self.network):
            mask.tape = tape


@dataclass(frozen=True, kw_only=True)
class Dropout(SingleStage):
    """Averages the predictions of one network with random units switched off."""

    stage_type = DropoutStage

    ood_score: Literal[SampleScore, "top_class_variance"]
    rate: Fraction
    samples: Many

    def predictor(self, network: Network) -> Predictor:
        return DropoutPredictor(network, self.samples)


def _masks(network: Network) -> list[Mask]:
    return [module for module in network.modules() if isinstance(module, Mask)]
