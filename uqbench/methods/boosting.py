"""Gradient-boosted trees (Friedman, 2001), by LightGBM (Ke et al., 2017), and a temperature.

Boosting stops early, and keeps the trees up to its best round. They are then copied to tensors, so
a saved model needs neither pickle nor LightGBM.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
import torch
from annotated_types import Ge, Gt, Le
from torch import nn

from uqbench.core.data import Task
from uqbench.core.learner import (
    Examples,
    HistoryRow,
    Learned,
    Learner,
    State,
    kept_fold_indices,
    stopping_losses,
)
from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Many, NonNegative, Positive
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.splitting import Fold
from uqbench.maths.trees import Forest, Tree, as_logits, forest_state
from uqbench.methods.learners import LogitLearnerMethod

if TYPE_CHECKING:
    from lightgbm import Booster

Share = Annotated[float, Gt(0), Le(1)]
LightGBMParameters = dict[str, str | float]

_PATIENCE = 20  # in rounds
_ROUNDS_WITHOUT_VAL = 100
# Within the patience, the loss must fall by a share of itself. In case it tends to 0, it must also
# fall by a share of its first value.
_MIN_GAIN = 1e-3
_MIN_GAIN_OF_FIRST_LOSS = 2e-4
_MAX_BINS = 16_384  # over all inputs; embeddings have hundreds, and need no fine bins


def _threads() -> int:
    """Return the number of threads for LightGBM.

    On macOS, several threads crash beside torch's OpenMP runtime.
    """
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


class FoldBoosters(NamedTuple):
    """A trained booster for each fold, and the number of its rounds that are kept."""

    boosters: list["Booster"]
    rounds: list[int]
    losses: np.ndarray  # the mean over all scored rows, after each round

    def raw_scores(self, fold: int, inputs: np.ndarray) -> np.ndarray:
        """Return the sums [N, O] of the trees that one fold keeps."""
        booster = self.boosters[fold]
        if not len(inputs):
            return np.empty((0, booster.num_model_per_iteration()))
        scores = booster.predict(
            inputs, num_iteration=self.rounds[fold], raw_score=True, num_threads=_threads()
        )
        return scores.reshape(len(inputs), -1)

    def state(self, fold: int) -> State:
        """Return the trees that one fold keeps, as the state of a `Forest`."""
        booster = self.boosters[fold]
        _header, *tree_texts = booster.model_to_string(self.rounds[fold]).split("\nTree=")
        n_outputs = booster.num_model_per_iteration()
        return forest_state(list(map(_parse_tree, tree_texts)), np.zeros(n_outputs), n_outputs)

    def history(self, loss_name: str) -> list[HistoryRow]:
        """Return a row of history.csv for each round, or only the last if no rows were scored."""
        if not len(self.losses):
            return [{"epoch": self.rounds[-1]}]
        losses = self.losses.tolist()
        return [{"epoch": epoch, loss_name: loss} for epoch, loss in enumerate(losses, 1)]


@dataclass(frozen=True, kw_only=True)
class Trees(Learner):
    """Gradient boosting of a classifier on each fold."""

    rounds: int
    lr: float
    leaves: int
    leaf_size: int
    l2: float
    column_share: float

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        objective: LightGBMParameters = {"objective": "binary"}
        if task.n_classes > 2:
            objective = {"objective": "multiclass", "num_class": task.n_classes}
        boosted = self.boost(
            objective, examples.inputs, [examples.labels] * len(folds), folds, seed
        )
        scores = [
            boosted.raw_scores(index, examples.inputs[fold.scored])
            for index, fold in enumerate(folds)
        ]
        logits = as_logits(torch.from_numpy(np.concatenate(scores)))
        states = [boosted.state(index) for index in kept_fold_indices(folds)]
        return Learned(states, logits, {"rounds": boosted.rounds[-1]}, boosted.history("val_nll"))

    def boost(
        self,
        objective: LightGBMParameters,
        inputs: np.ndarray,
        labels_by_fold: Sequence[np.ndarray],
        folds: Sequence[Fold],
        seed: int,
    ) -> FoldBoosters:
        """Boost all folds in step, until their summed loss no longer falls.

        Each fold has its own labels for all rows, since those of the noise depend on its mean.
        """
        n_numeric = ((inputs != 0) & (inputs != 1)).any(axis=0).sum()
        max_bin = int(np.clip(_MAX_BINS // (n_numeric + 1), 15, 255))
        boosters = []
        for index, (labels, fold) in enumerate(zip(labels_by_fold, folds, strict=True)):
            parameters = objective | {"max_bin": max_bin, "seed": (seed + index) % 2**31}
            boosters.append(self._new_booster(parameters, Examples(inputs, labels), fold))

        sizes = np.array([len(fold.scored) for fold in folds])
        if not sizes.any():
            n_rounds = min(self.rounds, _ROUNDS_WITHOUT_VAL)
            for _ in range(n_rounds):
                for booster in boosters:
                    booster.update()
            return FoldBoosters(boosters, [n_rounds], np.empty(0))
        losses = self._boost_until_no_gain(boosters, sizes)
        best_rounds = stopping_losses(losses, folds).argmin(axis=0) + 1
        return FoldBoosters(boosters, best_rounds.tolist(), losses.sum(axis=1) / sizes.sum())

    def _boost_until_no_gain(self, boosters: list["Booster"], sizes: np.ndarray) -> np.ndarray:
        """Add rounds, and return the summed loss [rounds, folds] of each fold's scored rows."""
        losses = []
        best_total, best_round = np.inf, 0
        for round_index in range(self.rounds):
            for booster in boosters:
                booster.update()
            losses.append(sizes * [_mean_scored_loss(booster) for booster in boosters])
            total = losses[-1].sum()
            min_gain = max(_MIN_GAIN * abs(total), _MIN_GAIN_OF_FIRST_LOSS * losses[0].sum())
            if total < best_total - min_gain:
                best_total, best_round = total, round_index
            elif round_index - best_round >= _PATIENCE:
                break
        return np.array(losses)

    def _new_booster(
        self, parameters: LightGBMParameters, examples: Examples, fold: Fold
    ) -> "Booster":
        import lightgbm

        parameters = parameters | {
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
        train = lightgbm.Dataset(*examples.take(fold.train), params=parameters)
        booster = lightgbm.Booster(parameters, train)
        if len(fold.scored):
            scored = train.create_valid(*examples.take(fold.scored), params=parameters)
            booster.add_valid(scored, "scored")
        return booster


def _mean_scored_loss(booster: "Booster") -> float:
    """Return the booster's mean loss on its fold's scored rows, or 0 if there are none."""
    return sum(loss for _data, _metric, loss, *_ in booster.eval_valid())


def _parse_tree(text: str) -> Tree:
    """Read one tree of LightGBM's model file, and number its leaves after its splits."""
    _number, *lines = text.partition("\n\n")[0].splitlines()
    fields = dict(line.split("=") for line in lines)
    columns, thresholds, left, right, leaf_values = (
        np.array(fields[name].split(), float)
        for name in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
    )
    n_splits, n_leaves = len(columns), len(leaf_values)
    children = np.column_stack([left, right])
    children = np.where(children < 0, n_splits - 1 - children, children)  # leaves are -1, -2, ...
    return Tree(
        np.append(columns, np.zeros(n_leaves)),
        np.append(thresholds, np.zeros(n_leaves)),
        np.concatenate([children, np.full((n_leaves, 2), -1)]),
        np.append(np.zeros(n_splits), leaf_values),
    )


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
