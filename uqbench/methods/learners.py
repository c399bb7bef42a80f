"""What the methods share that fit a `Learner` to vectors, in place of a backbone's network."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.fitting import calibrated
from uqbench.core.forecast import Forecast
from uqbench.core.learner import Learner, State
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.prediction import LogitScore, Prediction
from uqbench.core.regression import for_noise
from uqbench.maths.precision import ModuleT, place
from uqbench.posthoc.temperature import Scaling


class VectorPredictor(Predictor):
    def __init__(self, model: nn.Module, read: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.model, self.read, self.scaling = model, read, Scaling()

    def forward(self, inputs: Tensor) -> Any:
        return self.scaling(self.read(self.model(inputs)))


@dataclass(frozen=True, kw_only=True)
class LearnerMethod(Method):
    """Its model maps inputs to outputs [N, O], which `read` turns into a prediction."""

    @property
    def trains_network(self) -> bool:
        return False

    @property
    @abstractmethod
    def learner(self) -> Learner: ...

    @abstractmethod
    def predictor(self, task: Task, state: State | None) -> Predictor:
        """Not calibrated. Without a state, it waits for a saved one."""

    def read(self, outputs: Tensor) -> Any:
        """Log-probabilities up to a constant, or for a number the mean and the variance."""
        if "classification" in self.supported_tasks:
            return Prediction.from_log_probs(outputs)
        return Forecast.from_gaussians(outputs[:, :1], outputs[:, 1:])

    def check(self, blueprint: Blueprint) -> None:
        blueprint.require_vectors(self.name)
        blueprint.require_examples(1, f"method={self.name}")

    def fit(self, ctx: Context) -> Predictor:
        """With a temperature from the validation split."""
        learned = ctx.learn(self.learner)
        predictor: Any = place(self.predictor(ctx.task, learned.states[0]), ctx.device)
        if ctx.blueprint.n_val:
            labels = torch.cat([labels for _, labels in ctx.batches("val")])
            ctx.note(**predictor.scaling.fit(self.read(learned.outputs), labels.cpu()))
        elif ctx.task.target:
            for_noise(ctx)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return self.predictor(blueprint.task, None)


@dataclass(frozen=True, kw_only=True)
class LogitLearnerMethod(LearnerMethod):
    """Its model is the head of a network, which gives it the scores of logits."""

    ood_score: LogitScore

    def read(self, outputs: Tensor) -> Any:
        return Prediction.from_logits(outputs)

    def fit(self, ctx: Context) -> Predictor:
        (state,) = ctx.learn(self.learner).states
        return calibrated(ctx, self.predictor(ctx.task, state).networks()[0])


class Squashing(nn.Module):
    """Standardises each input. Beyond so many deviations, a heavy tail counts by its logarithm."""

    centre: Tensor
    unit: Tensor

    def __init__(self, deviations: float = 2) -> None:
        super().__init__()
        self.deviations = deviations
        self.centre, self.unit = nn.Buffer(torch.empty(0)), nn.Buffer(torch.empty(0))

    def fit(self, inputs: np.ndarray) -> "Squashing":
        """Indicators keep their unit, or a rare category would outweigh the rest."""
        is_indicator = ((inputs == 0) | (inputs == 1)).all(axis=0)
        deviation = inputs.std(axis=0)
        unit = np.where(is_indicator | (deviation == 0), 1, deviation).astype(np.float32)
        self.centre, self.unit = torch.from_numpy(inputs.mean(axis=0)), torch.from_numpy(unit)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.centre) / (self.deviations * self.unit)).asinh()


def with_state(model: ModuleT, state: State | None) -> ModuleT:
    """Its empty tensors take the state's shapes."""
    for name, tensor in (state or {}).items():
        attrgetter(name)(model).data = tensor
    return model
