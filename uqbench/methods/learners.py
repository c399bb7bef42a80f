"""The base of the methods that fit a `Learner` to vectors, in place of a backbone's network."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.learner import Learner, State
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.prediction import LogitScore, Prediction
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.regression import warn_if_noise_is_from_training
from uqbench.maths.precision import ModuleT, to_device
from uqbench.posthoc.temperature import NARROW_PRIOR, TemperatureScaling, fit_temperature


class VectorPredictor(Predictor):
    """A model from vectors to outputs [N, O], which become a prediction and get a temperature."""

    held_rows = ""  # a phrase for shipping's refusal, if the model keeps training rows somewhere

    def __init__(
        self, model: nn.Module, to_prediction: Callable[[Tensor], Prediction | Forecast]
    ) -> None:
        super().__init__()
        self.model = model
        self.to_prediction = to_prediction
        self.scaling = TemperatureScaling()

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        return self.scaling(self.to_prediction(self.model(inputs)))


@dataclass(frozen=True, kw_only=True)
class LearnerMethod(Method):
    """A method that fits a `Learner`, and then a temperature on the validation split."""

    trains_network = False

    @property
    @abstractmethod
    def learner(self) -> Learner:
        """The learner, with those of the method's options that affect the model."""

    @abstractmethod
    def predictor(self, task: Task, state: State | None) -> Predictor:
        """Return the uncalibrated predictor of a learned state, or one to load a saved state."""

    def to_prediction(self, outputs: Tensor, task: Task) -> Prediction | Forecast:
        """Read outputs [N, O] as log-probabilities up to a constant, or a mean and a variance."""
        if task.target:
            return Forecast.from_gaussians(outputs[:, :1], outputs[:, 1:])
        return Prediction.from_log_probs(outputs)

    def vector_predictor(self, model: nn.Module, task: Task) -> VectorPredictor:
        """Return a predictor that reads the model's outputs by `to_prediction`."""
        return VectorPredictor(model, partial(self.to_prediction, task=task))

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_vectors(self.name)
        blueprint.require_examples(1, f"method={self.name}")

    def fit(self, ctx: Context) -> Predictor:
        learned = ctx.learn(self.learner)
        predictor = to_device(self.predictor(ctx.task, learned.states[0]), ctx.device)
        assert isinstance(predictor, VectorPredictor)
        if ctx.blueprint.n_val:
            labels = torch.cat([batch.labels for batch in ctx.batches("val")])
            on_val = self.to_prediction(learned.outputs, ctx.task)
            ctx.note(**predictor.scaling.fit(on_val, labels.cpu()))
        if ctx.task.target:
            warn_if_noise_is_from_training(ctx)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self.predictor(blueprint.task, None)


@dataclass(frozen=True, kw_only=True)
class LogitLearnerMethod(LearnerMethod):
    """A learner whose model gives logits. As the head of a network, it gets the logits' scores."""

    ood_score: LogitScore

    def to_prediction(self, outputs: Tensor, task: Task) -> Prediction | Forecast:
        return Prediction.from_logits(outputs)

    def fit(self, ctx: Context) -> Predictor:
        (state,) = ctx.learn(self.learner).states
        (network,) = self.predictor(ctx.task, state).networks()
        temperature = 1.0
        if ctx.blueprint.n_val:
            to_device(network, ctx.device)
            batches = list(ctx.batches("val"))
            with torch.no_grad():
                logits = torch.cat([network(batch.inputs) for batch in batches])
            labels = torch.cat([batch.labels for batch in batches])
            temperature = fit_temperature(logits, labels, NARROW_PRIOR)
        ctx.note(temperature=temperature)
        return ScoredNetwork(network, temperature)


class AsinhScaler(nn.Module):
    """Standardisation of each input, followed by an asinh.

    That is nearly linear within `linear_stds` standard deviations of the mean. Beyond them, a heavy
    tail counts by its logarithm.
    """

    centre: Tensor
    unit: Tensor

    def __init__(self, linear_stds: float = 2) -> None:
        super().__init__()
        self.linear_stds = linear_stds
        self.centre = nn.Buffer(torch.empty(0))
        self.unit = nn.Buffer(torch.empty(0))

    def fit(self, inputs: np.ndarray) -> "AsinhScaler":
        """Learn each input's mean and standard deviation."""
        std = inputs.std(axis=0)
        # An indicator keeps the unit 1, or a rare category would outweigh all other inputs.
        is_indicator = ((inputs == 0) | (inputs == 1)).all(axis=0)
        unit = np.where(is_indicator | (std == 0), 1, std).astype(np.float32)
        self.centre = torch.from_numpy(inputs.mean(axis=0))
        self.unit = torch.from_numpy(unit)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.centre) / (self.linear_stds * self.unit)).asinh()


def with_state(model: ModuleT, state: State | None) -> ModuleT:
    """Give the model the tensors of a learned state, whatever their shapes, and return it."""
    for name, tensor in (state or {}).items():
        attrgetter(name)(model).data = tensor
    return model
