"""Gradient-boosted trees (Friedman, 2001), by LightGBM (Ke et al., 2017), and a temperature.

Boosting stops early, and keeps the trees up to its best round. They are then copied to tensors, so
a saved model needs neither pickle nor LightGBM.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from annotated_types import Ge, Gt, Le
from torch import nn

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept, stopping_losses
from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Many, NonNegative, Positive
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.splitting import Fold
from uqbench.maths.trees import Forest, Tree, as_logits, state_of
from uqbench.methods.learners import LogitLearnerMethod

Share = Annotated[float, Gt(0), Le(1)]
_PATIENCE = 20
_ROUNDS_WITHOUT_VAL = 100
# Over the rounds of the patience: a share of the loss, and in case that tends to 0, of its start.
_LEAST_GAIN, _LEAST_OF_START = 1e-3, 2e-4
_MOST_BINS = 16_384  # over all inputs; embeddings have hundreds, and need no fine ones


def _threads() -> int:
    """On macOS, LightGBM's threads crash beside torch's own OpenMP runtime (LightGBM#6595)."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


class Grown(NamedTuple):
    """A booster for each fold, and the number of its rounds that count."""

    boosters: list[Any]
    rounds: list[int]
    losses: np.ndarray  # [rounds], over all scored rows

    def sums(self, fold: int, inputs: np.ndarray) -> np.ndarray:
        """[N, outputs]"""
        booster, threads = self.boosters[fold], _threads()
        if not len(inputs):
            return np.empty((0, booster.num_model_per_iteration()))
        sums = booster.predict(inputs, 0, self.rounds[fold], raw_score=True, num_threads=threads)
        return sums.reshape(len(inputs), -1)

    def state(self, fold: int) -> State:
        booster = self.boosters[fold]
        _, *texts = booster.model_to_string(self.rounds[fold]).split("\nTree=")
        outputs = booster.num_model_per_iteration()
        return state_of(list(map(_tree, texts)), np.zeros(outputs), outputs)

    def history(self, loss: str) -> list[dict[str, Any]]:
        rows = [{"epoch": k, loss: value} for k, value in enumerate(self.losses.tolist(), 1)]
        return rows or [{"epoch": self.rounds[-1]}]


@dataclass(frozen=True, kw_only=True)
class Trees(Learner):
    rounds: int
    lr: float
    leaves: int
    leaf_size: int
    l2: float
    column_share: float

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        objective: dict[str, Any] = {"objective": "binary"}
        if task.n_classes > 2:
            objective = {"objective": "multiclass", "num_class": task.n_classes}
        labels = [examples.labels] * len(folds)
        grown = self.grown(objective, examples.inputs, labels, folds, seed)
        sums = [grown.sums(k, examples.inputs[fold.scored]) for k, fold in enumerate(folds)]
        logits = as_logits(torch.from_numpy(np.concatenate(sums)))
        states = list(map(grown.state, kept(folds)))
        return Learned(states, logits, {"rounds": grown.rounds[-1]}, grown.history("val_nll"))

    def grown(
        self,
        objective: dict[str, Any],
        inputs: np.ndarray,
        labels: Sequence[np.ndarray],  # for each fold, of all rows
        folds: Sequence[Fold],
        seed: int,
    ) -> Grown:
        """All folds grow together, until their summed loss no longer falls."""
        numbers = ((inputs != 0) & (inputs != 1)).any(axis=0).sum()
        objective = objective | {"max_bin": int(np.clip(_MOST_BINS // (numbers + 1), 15, 255))}
        boosters = [
            self._booster(objective | {"seed": (seed + k) % 2**31}, Examples(inputs, values), fold)
            for k, (values, fold) in enumerate(zip(labels, folds, strict=True))
        ]
        sizes = np.array([len(fold.scored) for fold in folds])
        losses, best, best_round = [], np.inf, 0
        for number in range(self.rounds if sizes.any() else min(self.rounds, _ROUNDS_WITHOUT_VAL)):
            for booster in boosters:
                booster.update()
            losses.append(sizes * [sum(row[2] for row in each.eval_valid()) for each in boosters])
            total = losses[-1].sum()
            if total < best - max(_LEAST_GAIN * abs(total), _LEAST_OF_START * losses[0].sum()):
                best, best_round = total, number
            elif sizes.any() and number - best_round >= _PATIENCE:
                break
        if not sizes.any():
            return Grown(boosters, [len(losses)], np.empty(0))
        rounds = stopping_losses(np.array(losses), folds).argmin(axis=0) + 1
        return Grown(boosters, rounds.tolist(), np.sum(losses, axis=1) / sizes.sum())

    def _booster(self, settings: dict[str, Any], examples: Examples, fold: Fold) -> Any:
        import lightgbm

        settings = settings | {
            "learning_rate": self.lr,
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.leaf_size,
            "lambda_l2": self.l2,
            "feature_fraction_bynode": self.column_share,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "use_missing": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": _threads(),
            "verbosity": -1,
        }
        train = lightgbm.Dataset(*examples.take(fold.train), params=settings)
        booster = lightgbm.Booster(settings, train)
        if len(fold.scored):
            booster.add_valid(
                train.create_valid(*examples.take(fold.scored), params=settings), "scored"
            )
        return booster


def _tree(text: str) -> Tree:
    """From LightGBM's model file, which lists the splits, and counts leaves down from -1."""
    lines = dict(line.split("=") for line in text.partition("\n\n")[0].splitlines()[1:])
    columns, thresholds, left, right, values = (
        np.array(lines[name].split(), float)
        for name in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
    )
    splits, leaves = len(columns), len(values)
    children = np.column_stack([left, right])
    children = np.where(children < 0, splits - 1 - children, children)
    branches = np.concatenate([children, np.full((leaves, 2), -1)])
    padded = (np.append(array, np.zeros(leaves)) for array in (columns, thresholds))
    return Tree(next(padded), next(padded), branches, np.append(np.zeros(splits), values))


@dataclass(frozen=True, kw_only=True)
class Boosting(LogitLearnerMethod):
    """Gradient-boosted decision trees, with no network."""

    rounds: Many
    lr: Positive
    leaves: Annotated[Many, Ge(2), Le(131_072)]
    leaf_size: Count
    l2: NonNegative
    column_share: Share

    @property
    def learner(self) -> Learner:
        return self.shared_with(Trees)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return ScoredNetwork(Network(nn.Identity(), Forest(state), task.input_shape[0]))
