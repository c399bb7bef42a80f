"""Geurts et al. (2006), Extremely Randomized Trees, by scikit-learn, and a temperature.

The trees' class shares are averaged, with the overall shares counted as one more tree. For a
number, the leaves hold the mean and the mean square of their targets, so the variance is that of
the targets in the leaves that an input reaches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import torch
from annotated_types import Le
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.learner import Examples, Learned, Learner, State, kept_fold_indices
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.method import BothTasksMethod, Predictor
from uqbench.core.options import Count
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths import trees
from uqbench.maths.clusters import MIN_ROWS_PER_MEAN
from uqbench.maths.trees import Tree
from uqbench.methods.boosting import Share
from uqbench.methods.learners import LearnerMethod

if TYPE_CHECKING:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

_MAX_ROWS_PER_TREE = 8000  # which bounds a tree's time and its size


@dataclass(frozen=True, kw_only=True)
class ExtraTrees(Learner):
    """A forest for each fold, copied to tensors whose leaves add up to the prediction."""

    trees: int
    leaf_size: int
    column_share: float

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        states = []
        outputs = [np.empty((0, 2 if task.target else task.n_classes))]
        for index, fold in enumerate(folds):
            model = self._fit(examples.take(fold.train), task, (seed + index) % 2**32)
            grown = self._copy_trees(model, task)
            overall = self._overall_values(grown[0], task)
            if index in kept_fold_indices(folds):
                states.append(trees.forest_state(grown, overall))
            if len(fold.scored):
                leaves = model.apply(examples.inputs[fold.scored]).T  # [trees, N]
                reached = (tree.values[nodes] for tree, nodes in zip(grown, leaves, strict=True))
                outputs.append(sum(reached, start=overall))
        history: list[dict[str, float]] = [{"epoch": self.trees}]
        return Learned(states, torch.from_numpy(np.concatenate(outputs)), {}, history)

    def _fit(
        self, train: Examples, task: Task, seed: int
    ) -> "ExtraTreesClassifier | ExtraTreesRegressor":
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        estimator = ExtraTreesRegressor if task.target else ExtraTreesClassifier
        subsamples = len(train.labels) > _MAX_ROWS_PER_TREE
        return estimator(
            n_estimators=self.trees,
            min_samples_leaf=self.leaf_size,
            bootstrap=subsamples,
            max_samples=_MAX_ROWS_PER_TREE if subsamples else None,
            max_features=self.column_share,
            n_jobs=torch.get_num_threads(),
            random_state=seed,
        ).fit(*train)

    def _copy_trees(
        self, model: "ExtraTreesClassifier | ExtraTreesRegressor", task: Task
    ) -> list[Tree]:
        """Return the model's trees, with each value weighted by its tree's share of the average."""
        copies = []
        for estimator in model.estimators_:
            tree = estimator.tree_
            values = tree.value[:, 0]
            if task.target:
                values = np.column_stack([values, values[:, 0] ** 2 + tree.impurity])
            else:
                values = values @ np.eye(task.n_classes)[model.classes_]  # a fold may lack a class
            branches = np.column_stack([tree.children_left, tree.children_right])
            copies.append(Tree(tree.feature, tree.threshold, branches, values / (self.trees + 1)))
        return copies

    def _overall_values(self, tree: Tree, task: Task) -> np.ndarray:
        """Return the weighted values at a tree's root, which are the overall ones.

        A class's share p is smoothed by Laplace's rule, to (n p + 1) / (n + C).
        """
        root = tree.values[0]
        if task.target:
            return root
        one_example = 1 / task.n_train
        return (root + one_example / (self.trees + 1)) / (1 + one_example * task.n_classes)


@dataclass(frozen=True, kw_only=True)
class Forest(BothTasksMethod, LearnerMethod):
    """Extra trees: many decision trees with random splits, averaged."""

    training_effort = 0.7

    ood_score: Literal[ProbabilityScore, SpreadScore]
    trees: Annotated[Count, Le(10_000)]
    leaf_size: Count
    column_share: Share

    @property
    def learner(self) -> Learner:
        return self.shared_with(ExtraTrees)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        predictor = self.vector_predictor(trees.Forest(state), task)
        # A row's target marks its leaf in every tree, and those leaves overlap only around the row.
        if task.target and self.leaf_size < MIN_ROWS_PER_MEAN:
            option = f"method.leaf_size={MIN_ROWS_PER_MEAN}"
            predictor.held_rows = f"the leaves of forest, which {option} avoids"
        return predictor

    def to_prediction(self, outputs: Tensor, task: Task) -> Prediction | Forecast:
        if not task.target:
            return Prediction.from_log_probs(outputs.log())
        mean, mean_square = outputs.split(1, dim=1)
        variance = (mean_square - mean.square()).clamp(min=MIN_VARIANCE)
        return Forecast.from_gaussians(mean, variance)
