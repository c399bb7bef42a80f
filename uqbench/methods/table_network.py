"""A narrow network for tables, whose folds are trained together as one stack of networks.

It learns a scale for each input (Holzmueller et al., 2024), may get each number as piecewise-linear
bins too (Gorishniy et al., 2022), and keeps a moving average of its weights from the best step.
For a numeric target, its outputs are a mean and a log variance.

Stacking saves time only where layers are narrow or batches small, so no other method does it.

In the shapes, S is the number of networks in the stack, N of rows, D of inputs and O of outputs.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, silu
from torch.nn.utils.rnn import pad_sequence

from uqbench.core.data import Task
from uqbench.core.forecast import SpreadScore
from uqbench.core.learner import (
    Examples,
    HistoryRow,
    Learned,
    Learner,
    State,
    kept_fold_indices,
    stopping_losses,
)
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.method import BothTasksMethod, Predictor
from uqbench.core.options import Few, Fraction, Many, Natural, NonNegative, Positive, Size
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.methods.learners import AsinhScaler, LearnerMethod, with_state

_MAX_BINS = 512  # over all inputs
_MAX_STOPPING_ROWS = 1024  # of each fold
_N_CHECKS = 100  # of the held-out loss, spread over all steps
_PATIENCE = 15  # in checks
_AVERAGING_RATE = 0.02  # the newest step's share of the moving average
_N_REFITS = 4  # networks on all rows, where they take the place of the folds'
_SCALE_LR_FACTOR = 4
_MAX_LOG_VARIANCE = 10


class PiecewiseLinearEncoding(nn.Module):
    """The scaled inputs, followed by how far each number lies through each of its quantile bins."""

    # For each bin: its input's column, its lower edge, its width, and its mean encoded value.
    columns: Tensor
    low: Tensor
    width: Tensor
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.plain = AsinhScaler(linear_stds=1)  # model.pt stores the scaler under this name
        self.columns = nn.Buffer(torch.empty(0))
        self.low = nn.Buffer(torch.empty(0))
        self.width = nn.Buffer(torch.empty(0))
        self.mean = nn.Buffer(torch.empty(0))

    def fit(self, inputs: np.ndarray, n_bins: int) -> "PiecewiseLinearEncoding":
        """Learn up to `n_bins` bins for each input that has more than two values."""
        self.plain.fit(inputs)
        is_interior = (inputs > inputs.min(axis=0)) & (inputs < inputs.max(axis=0))
        numeric_columns = np.flatnonzero(is_interior.any(axis=0))
        n_bins = min(n_bins, _MAX_BINS // max(len(numeric_columns), 1))
        bins = []
        if n_bins > 1:  # a single bin would only repeat the input
            levels = np.linspace(0, 1, n_bins + 1)
            for column in numeric_columns:
                edges = np.unique(np.quantile(inputs[:, column], levels, method="nearest"))
                bins += [(column, low, high - low) for low, high in pairwise(edges)]
        columns, self.low, self.width = torch.tensor(bins).float().reshape(-1, 3).T.clone()
        self.columns = columns.long()
        self.mean = self._bin_fractions(torch.from_numpy(inputs)).mean(0)
        return self

    def _bin_fractions(self, inputs: Tensor) -> Tensor:
        return ((inputs[:, self.columns] - self.low) / self.width).clamp(0, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        scaled = self.plain(inputs)
        if not len(self.columns):
            return scaled
        return torch.cat([scaled, self._bin_fractions(inputs) - self.mean], 1)


class MLPStack(nn.Module):
    """S independent MLPs, which map inputs [S, N, D] to outputs [S, N, O] in batched products."""

    def __init__(self, n_networks: int, widths: Sequence[int], dropout_rate: float = 0) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.scale = nn.Parameter(torch.ones(n_networks, 1, widths[0]))
        self.weights = nn.ParameterList(
            torch.empty(n_networks, fan_in, fan_out).uniform_(-1, 1) / math.sqrt(fan_in or 1)
            for fan_in, fan_out in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(n_networks, 1, width) for width in widths[1:])

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs * self.scale
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer > 0:
                values = silu(values)
                if self.training and self.dropout_rate:
                    values = dropout(values, self.dropout_rate)
            values = torch.baddbmm(bias, values, weight)
        return values


class TableModel(nn.Module):
    """The encoding, and the average of a stack of MLPs. A learned state gives them their sizes."""

    def __init__(self, task: Task, depth: int) -> None:
        super().__init__()
        self.task = task
        self.encoding = PiecewiseLinearEncoding()
        self.stack = MLPStack(0, [0] * (depth + 2))

    def forward(self, inputs: Tensor) -> Tensor:
        return _average(self.stack(self.encoding(inputs)), self.task)


def _average(outputs: Tensor, task: Task) -> Tensor:
    """Average a stack's outputs, to log-probabilities up to a constant or a mean and a variance."""
    if task.target:
        return torch.stack([outputs[..., 0].mean(0), _variance(outputs).mean(0)], 1)
    return outputs.log_softmax(-1).logsumexp(0)


def _variance(outputs: Tensor) -> Tensor:
    return outputs[..., 1].clamp(max=_MAX_LOG_VARIANCE).exp() + MIN_VARIANCE


def _errors(outputs: Tensor, labels: Tensor, task: Task) -> Tensor:
    """Return each network's NLL of each row's class, or its squared error [S, N]."""
    if task.target:
        return (outputs[..., 0] - labels).square()
    return cross_entropy(outputs.mT, labels, reduction="none")


def _training_loss(outputs: Tensor, labels: Tensor, task: Task) -> Tensor:
    """Return the sum of the networks' mean losses.

    For a number it is the beta-NLL at beta = 1, so the mean learns as by its squared error.
    """
    errors = _errors(outputs, labels, task)
    if task.target:
        variance = _variance(outputs)
        errors = variance.detach() * (errors / variance + variance.log())
    return errors.mean(1).sum()


def _padded(rows: Sequence[np.ndarray]) -> Tensor:
    """Stack each network's row indices to [S, N], filling the shorter ones with row 0."""
    return pad_sequence(list(map(torch.from_numpy, rows)), batch_first=True)


class EarlyStopping:
    """The best weights so far of each network in a stack, judged on a sample of held-out rows."""

    def __init__(
        self, stack: MLPStack, inputs: Tensor, labels: Tensor, folds: Sequence[Fold], task: Task
    ) -> None:
        samples = [
            np.random.default_rng(0).permutation(fold.scored)[:_MAX_STOPPING_ROWS] for fold in folds
        ]
        rows = _padded(samples)
        sizes = torch.tensor([len(sample) for sample in samples])
        self.inputs = inputs[rows]
        self.labels = labels[rows]
        self.is_real = torch.arange(rows.shape[1]) < sizes[:, None]  # and not padding
        self.n_rows = int(sizes.sum())
        self.folds = folds
        self.task = task
        self.best = copy.deepcopy(stack)
        self.best_losses = torch.full((len(folds),), math.inf)
        self.history: list[HistoryRow] = []

    def check(self, stack: MLPStack, step: int) -> None:
        """Log the stack's held-out loss, and keep the weights of each network that has improved."""
        losses = (_errors(stack(self.inputs), self.labels, self.task) * self.is_real).sum(1)
        deciding = torch.from_numpy(stopping_losses(losses.numpy(), self.folds))
        has_improved = deciding <= self.best_losses
        self.best_losses = self.best_losses.minimum(deciding)
        for best, current in zip(self.best.parameters(), stack.parameters(), strict=True):
            best[has_improved] = current[has_improved]
        self.history.append({"epoch": step, "val_loss": losses.sum().item() / max(self.n_rows, 1)})

    @property
    def should_stop(self) -> bool:
        """Whether there are held-out rows, and their loss has not fallen for many checks."""
        best_check = int(np.argmin([row["val_loss"] for row in self.history]))
        return self.n_rows > 0 and len(self.history) - best_check > _PATIENCE


@dataclass(frozen=True, kw_only=True)
class Training(Learner):
    """Training of one MLP for each fold, all in the same batched steps."""

    depth: int
    width: int
    bins: int
    dropout: float
    lr: float
    weight_decay: float
    steps: int

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        model = TableModel(task, self.depth)
        training_rows = np.unique(np.concatenate([fold.train for fold in folds]))
        model.encoding.fit(examples.inputs[training_rows], self.bins)
        inputs = model.encoding(torch.from_numpy(examples.inputs))

        kept_networks = kept_fold_indices(folds)
        if len(kept_networks) < len(folds):  # the last fold is a refit, which gets several networks
            *scoring_folds, refit = folds
            folds = scoring_folds + [refit] * _N_REFITS
            kept_networks = list(range(len(scoring_folds), len(folds)))
        stack, history = self._train(inputs, torch.from_numpy(examples.labels), folds, task)

        with torch.no_grad():
            padded_outputs = stack(inputs[_padded([fold.scored for fold in folds])])
        by_fold = [padded_outputs[index, : len(fold.scored)] for index, fold in enumerate(folds)]
        outputs = _average(torch.cat(by_fold)[None], task)  # as from a stack of one
        state = dict(model.state_dict())
        for name, weights in stack.state_dict().items():
            state[f"stack.{name}"] = weights[kept_networks]
        return Learned([state], outputs, {}, history)

    def _train(
        self, inputs: Tensor, labels: Tensor, folds: Sequence[Fold], task: Task
    ) -> tuple[MLPStack, list[HistoryRow]]:
        """Return the moving average of each fold's weights at its best step, and the history."""
        n_outputs = 2 if task.target else task.n_classes
        widths = [inputs.shape[1], *[self.width] * self.depth, n_outputs]
        stack = MLPStack(len(folds), widths, self.dropout)
        average = copy.deepcopy(stack).eval().requires_grad_(False)
        stopping = EarlyStopping(average, inputs, labels, folds, task)
        optimiser = self._optimiser(stack)
        batch_size = int(np.clip(2 * math.sqrt(len(inputs)), 32, 512))
        train_rows = _padded([fold.train for fold in folds])
        train_sizes = torch.tensor([len(fold.train) for fold in folds])
        steps_per_check = math.ceil(self.steps / _N_CHECKS)

        for step in range(1, self.steps + 1):
            positions = (torch.rand(len(folds), batch_size) * train_sizes[:, None]).long()
            rows = train_rows.gather(1, positions)
            optimiser.zero_grad()
            _training_loss(stack(inputs[rows]), labels[rows], task).backward()
            optimiser.step()
            with torch.no_grad():
                rate = max(_AVERAGING_RATE, 1 / step)
                torch._foreach_lerp_(list(average.parameters()), list(stack.parameters()), rate)
            if step % steps_per_check == 0 or step == self.steps:
                stopping.check(average, step)
                if stopping.should_stop:
                    break
        return stopping.best, stopping.history

    def _optimiser(self, stack: MLPStack) -> torch.optim.Optimizer:
        groups = [
            {"params": stack.weights, "weight_decay": self.weight_decay},
            {"params": stack.biases, "weight_decay": 0},
            {"params": [stack.scale], "weight_decay": 0, "lr": _SCALE_LR_FACTOR * self.lr},
        ]
        return torch.optim.AdamW(groups, self.lr, betas=(0.9, 0.99), fused=True)


@dataclass(frozen=True, kw_only=True)
class TableNetwork(BothTasksMethod, LearnerMethod):
    """A narrow network that is made for tables, and quick to train on many folds."""

    training_effort = 3

    ood_score: Literal[ProbabilityScore, SpreadScore]
    depth: Few
    width: Size
    bins: Annotated[Natural, Le(_MAX_BINS)]
    dropout: Fraction
    lr: Positive
    weight_decay: NonNegative
    steps: Many

    @property
    def learner(self) -> Learner:
        return self.shared_with(Training)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return self.vector_predictor(with_state(TableModel(task, self.depth), state), task)
