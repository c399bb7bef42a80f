"""Gradient-boosted trees (Friedman, 2001), by scikit-learn's histogram method, and a temperature.

Boosting stops early on the validation split, and keeps the trees up to its best round. They are
then copied to tensors, so a saved model needs neither pickle nor that version of scikit-learn.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Ge, Gt, Le
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.fitting import LearnerMethod, calibrated
from uqbench.core.learner import Examples, Learned, Learner
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Count, Many, NonNegative, Positive
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork
from uqbench.maths.trees import Forest
from uqbench.system.errors import UserError

_PATIENCE = 20
_ROUNDS_WITHOUT_VAL = 100
_CHECKED_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class Trees(Learner):
    rounds: int
    lr: float
    leaves: int
    leaf_size: int
    l2: float
    column_share: float

    def learn(self, train: Examples, val: Examples, task: Task, seed: int) -> Learned:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return self.grown(HistGradientBoostingClassifier(), train, val, seed)

    def grown(self, model: Any, train: Examples, val: Examples, seed: int) -> Learned:
        from threadpoolctl import threadpool_limits

        stops_early = len(val.labels) > 0
        model.set_params(
            max_iter=self.rounds if stops_early else min(self.rounds, _ROUNDS_WITHOUT_VAL),
            learning_rate=self.lr,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=self.leaf_size,
            l2_regularization=self.l2,
            max_features=self.column_share,
            early_stopping=stops_early,
            n_iter_no_change=_PATIENCE,
            random_state=seed % 2**32,
        )
        with threadpool_limits(torch.get_num_threads()):
            model.fit(*train, **({"X_val": val.inputs, "y_val": val.labels} if stops_early else {}))
            _require_same_outputs(model, train.inputs[:_CHECKED_ROWS])
        kept, history = model.n_iter_, [{"epoch": model.n_iter_}]
        if stops_early:
            losses = -np.stack([model.train_score_, model.validation_score_], axis=1)[1:]
            kept = int(losses[:, 1].argmin()) + 1
            name = "val_nll" if hasattr(model, "classes_") else "val_loss"
            history = [
                {"epoch": number, "train_loss": on_train, name: on_val}
                for number, (on_train, on_val) in enumerate(losses.tolist(), 1)
            ]
        return Learned(state_of(model, kept), {"rounds": kept}, history)


def state_of(model: Any, rounds: int) -> dict[str, Tensor]:
    """A `Forest` of the first rounds. scikit-learn offers the trees only in private attributes."""
    trees = [tree.nodes for of_round in model._predictors[:rounds] for tree in of_round]
    sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
    roots = np.cumsum([0, *sizes[:-1]])
    branches = np.stack([nodes["left"], nodes["right"]], axis=1) + roots.repeat(sizes)[:, None]
    is_leaf = nodes["is_leaf"].astype(bool)
    branches[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    # Rounded down, a threshold sends each float32 input the way that its float64 one would.
    exact, thresholds = nodes["num_threshold"], nodes["num_threshold"].astype(np.float32)
    thresholds = np.where(thresholds > exact, np.nextafter(thresholds, -np.inf), thresholds)
    arrays = {
        "roots": roots.reshape(rounds, -1),
        "columns": nodes["feature_idx"].astype(np.int64),
        "thresholds": thresholds,
        "branches": branches.astype(np.int64),
        "values": nodes["value"].astype(np.float32),
        "offsets": model._baseline_prediction.ravel().astype(np.float32),
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _require_same_outputs(model: Any, inputs: np.ndarray) -> None:
    sums = Forest(state_of(model, model.n_iter_)).sums(torch.from_numpy(inputs))
    if not np.allclose(sums, model._raw_predict(inputs), 1e-3, 1e-3):
        raise UserError(
            "This version of scikit-learn keeps its trees in a way that uqbench cannot read. "
            "Upgrade uqbench, or install an earlier scikit-learn."
        )


@dataclass(frozen=True, kw_only=True)
class Boosting(LearnerMethod):
    """Gradient-boosted decision trees, with no network."""

    ood_score: LogitScore
    rounds: Many
    lr: Positive
    leaves: Annotated[Many, Ge(2)]
    leaf_size: Count
    l2: NonNegative
    column_share: Annotated[float, Gt(0), Le(1)]

    def fit(self, ctx: Context) -> Predictor:
        return calibrated(ctx, _network(ctx.task, ctx.learn(self.shared_with(Trees))))

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return ScoredNetwork(_network(blueprint.task, None))


def _network(task: Task, state: dict[str, Tensor] | None) -> Network:
    return Network(nn.Identity(), Forest(state), task.input_shape[0])
