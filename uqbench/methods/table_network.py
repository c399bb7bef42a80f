"""A narrow network for tables, whose folds are trained together as one stack of networks.

It learns a scale for each input (Holzmueller et al., 2024), may get each number as piecewise-linear
bins too (Gorishniy et al., 2022), and keeps a moving average of its weights from the best step.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, silu
from torch.nn.utils.rnn import pad_sequence

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept, stopping_losses
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Predictor
from uqbench.core.options import Few, Fraction, Many, Natural, NonNegative, Positive, Size
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.methods.learners import LearnerMethod, Squashing, VectorPredictor, with_state

_MOST_BINS = 512
_MOST_STOPPING_ROWS = 1024  # of a fold
_CHECKS, _PATIENCE = 100, 15  # in all steps, and without a better loss
_AVERAGING = 0.02  # the newest step's share
_REFITS = 4  # networks on all rows, where they take the place of the folds'


class Encoding(nn.Module):
    """Each input through an asinh, and then how far it is through each of its bins."""

    columns: Tensor
    low: Tensor
    width: Tensor
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.plain = Squashing(deviations=1)
        self.columns, self.low, self.width, self.mean = (
            nn.Buffer(torch.empty(0)) for _ in range(4)
        )

    def fit(self, inputs: np.ndarray, bins: int) -> "Encoding":
        self.plain.fit(inputs)
        is_between = (inputs > inputs.min(axis=0)) & (inputs < inputs.max(axis=0))
        numbers = np.flatnonzero(is_between.any(axis=0))
        levels = np.linspace(0, 1, min(bins, _MOST_BINS // max(len(numbers), 1)) + 1)
        found = [
            (column, low, high - low)
            for column in (numbers if len(levels) > 2 else ())
            for low, high in pairwise(
                np.unique(np.quantile(inputs[:, column], levels, method="nearest"))
            )
        ]
        columns, self.low, self.width = torch.tensor(found).float().reshape(-1, 3).T.clone()
        self.columns = columns.long()
        self.mean = self._filled(torch.from_numpy(inputs)).mean(0)
        return self

    def _filled(self, inputs: Tensor) -> Tensor:
        return ((inputs[:, self.columns] - self.low) / self.width).clamp(0, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        plain = self.plain(inputs)
        if not len(self.columns):
            return plain
        return torch.cat([plain, self._filled(inputs) - self.mean], 1)


class Stack(nn.Module):
    """S networks, from encoded inputs [S, N, D] to outputs [S, N, O]."""

    def __init__(self, count: int, widths: Sequence[int], dropped: float = 0) -> None:
        super().__init__()
        self.dropped, self.scale = dropped, nn.Parameter(torch.ones(count, 1, widths[0]))
        self.weights = nn.ParameterList(
            torch.empty(count, a, b).uniform_(-1, 1) / math.sqrt(a or 1)
            for a, b in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in widths[1:])

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs * self.scale
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                values = silu(values)
                values = dropout(values, self.dropped) if self.training and self.dropped else values
            values = torch.baddbmm(bias, values, weight)
        return values


class Networks(nn.Module):
    """The mean of a stack's probabilities, or of its means and variances."""

    def __init__(self, task: Task, depth: int) -> None:
        super().__init__()
        self.task, self.encoding, self.stack = task, Encoding(), Stack(0, [0] * (depth + 2))

    def forward(self, inputs: Tensor) -> Tensor:
        return _pooled(self.stack(self.encoding(inputs)), self.task)


def _pooled(outputs: Tensor, task: Task) -> Tensor:
    if task.target:
        return torch.stack([outputs[..., 0].mean(0), _variance(outputs).mean(0)], 1)
    return outputs.log_softmax(-1).logsumexp(0)


def _variance(outputs: Tensor) -> Tensor:
    return outputs[..., 1].clamp(max=10).exp() + LEAST_VARIANCE


def _errors(outputs: Tensor, labels: Tensor, task: Task) -> Tensor:
    """[S, N]: the NLL of a class, or the squared error."""
    if task.target:
        return (outputs[..., 0] - labels).square()
    return cross_entropy(outputs.mT, labels, reduction="none")


def _loss(outputs: Tensor, labels: Tensor, task: Task) -> Tensor:
    """For a number it is the beta-NLL at beta = 1, so the mean learns as by its squared error."""
    errors = _errors(outputs, labels, task)
    if task.target:
        variance = _variance(outputs)
        errors = variance.detach() * (errors / variance + variance.log())
    return errors.mean(1).sum()


@dataclass(frozen=True, kw_only=True)
class Training(Learner):
    depth: int
    width: int
    bins: int
    dropout: float
    lr: float
    weight_decay: float
    steps: int

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        trained = np.unique(np.concatenate([fold.train for fold in folds]))
        model, places = Networks(task, self.depth), kept(folds)
        model.encoding.fit(examples.inputs[trained], self.bins)
        inputs = model.encoding(torch.from_numpy(examples.inputs))
        if len(folds) > len(places):
            folds, places = [*folds, *[folds[-1]] * (_REFITS - 1)], list(range(-_REFITS, 0))
        stack, history = self._trained(inputs, torch.from_numpy(examples.labels), folds, task)
        with torch.no_grad():
            outputs = stack(inputs[_padded([fold.scored for fold in folds])])
        scored = [outputs[k : k + 1, : len(fold.scored)] for k, fold in enumerate(folds)]
        state = model.state_dict() | {
            f"stack.{n}": v[places] for n, v in stack.state_dict().items()
        }
        return Learned([state], _pooled(torch.cat(scored, 1), task), {}, history)

    def _trained(
        self, inputs: Tensor, labels: Tensor, folds: Sequence[Fold], task: Task
    ) -> tuple[Stack, list[dict[str, Any]]]:
        widths = [inputs.shape[1], *[self.width] * self.depth, task.n_classes or 2]
        stack = Stack(len(folds), widths, self.dropout)
        average, best = (copy.deepcopy(stack).eval().requires_grad_(False) for _ in range(2))
        groups = [
            {"params": stack.weights, "weight_decay": self.weight_decay},
            {"params": stack.biases, "weight_decay": 0},
            {"params": [stack.scale], "weight_decay": 0, "lr": 4 * self.lr},
        ]
        optimiser = torch.optim.AdamW(groups, self.lr, betas=(0.9, 0.99), fused=True)
        batch_size = int(np.clip(2 * math.sqrt(len(inputs)), 32, 512))
        train, sizes = (
            _padded([f.train for f in folds]),
            torch.tensor([len(f.train) for f in folds]),
        )
        checked = [
            np.random.default_rng(0).permutation(f.scored)[:_MOST_STOPPING_ROWS] for f in folds
        ]
        scored, counts = _padded(checked), torch.tensor(list(map(len, checked)))
        counted = torch.arange(scored.shape[1]) < counts[:, None]
        least, history = torch.full((len(folds),), math.inf), list[dict[str, Any]]()
        for step in range(1, self.steps + 1):
            rows = train.gather(1, (torch.rand(len(folds), batch_size) * sizes[:, None]).long())
            optimiser.zero_grad()
            _loss(stack(inputs[rows]), labels[rows], task).backward()
            optimiser.step()
            with torch.no_grad():
                share = max(_AVERAGING, 1 / step)
                torch._foreach_lerp_(list(average.parameters()), list(stack.parameters()), share)
            if step % math.ceil(self.steps / _CHECKS) and step < self.steps:
                continue
            losses = (_errors(average(inputs[scored]), labels[scored], task) * counted).sum(1)
            judged = torch.from_numpy(stopping_losses(losses.numpy(), folds))
            is_better, least = judged <= least, least.minimum(judged)
            for old, new in zip(best.parameters(), average.parameters(), strict=True):
                old[is_better] = new[is_better]
            history.append(
                {"epoch": step, "val_loss": losses.sum().item() / max(counts.sum().item(), 1)}
            )
            if (
                counts.any()
                and len(history) - np.argmin([h["val_loss"] for h in history]) > _PATIENCE
            ):
                break
        return best, history


def _padded(rows: Sequence[np.ndarray]) -> Tensor:
    return pad_sequence([torch.from_numpy(each) for each in rows], batch_first=True)


@dataclass(frozen=True, kw_only=True)
class TableNetwork(LearnerMethod):
    """A narrow network that is made for tables, and quick to train on many folds."""

    training_effort = 3

    ood_score: ProbabilityScore
    depth: Few
    width: Size
    bins: Annotated[Natural, Le(_MOST_BINS)]
    dropout: Fraction
    lr: Positive
    weight_decay: NonNegative
    steps: Many

    @property
    def learner(self) -> Learner:
        return self.shared_with(Training)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return VectorPredictor(with_state(Networks(task, self.depth), state), self.read)
