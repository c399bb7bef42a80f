"""Geurts et al. (2006), Extremely Randomized Trees, by scikit-learn, and a temperature.

The trees' class shares are averaged, with the overall shares counted as one more tree. For a
number, the variance is that of the targets in the leaves that an input reaches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Le
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept
from uqbench.core.method import Predictor
from uqbench.core.options import Count
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths import trees
from uqbench.maths.clusters import ROWS_OF_A_MEAN
from uqbench.maths.trees import Tree
from uqbench.methods.boosting import Share
from uqbench.methods.learners import LearnerMethod, VectorPredictor

_MOST_ROWS = 8000  # of more, each tree draws so many, which bounds its time and its size


@dataclass(frozen=True, kw_only=True)
class ExtraTrees(Learner):
    trees: int
    leaf_size: int
    column_share: float

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        states, outputs = [], []
        for k, fold in enumerate(folds):
            model = (ExtraTreesRegressor if task.target else ExtraTreesClassifier)(
                self.trees,
                min_samples_leaf=self.leaf_size,
                bootstrap=len(fold.train) > _MOST_ROWS,
                max_samples=_MOST_ROWS if len(fold.train) > _MOST_ROWS else None,
                max_features=self.column_share,
                n_jobs=torch.get_num_threads(),
                random_state=(seed + k) % 2**32,
            ).fit(*examples.take(fold.train))
            grown = [self._tree(each.tree_, model, task) for each in model.estimators_]
            overall = grown[0].values[0] if task.target else self._smoothed(grown[0], task)
            if k in kept(folds):
                states.append(trees.state_of(grown, overall))
            if len(fold.scored):
                leaves = model.apply(examples.inputs[fold.scored]).T
                reached = (tree.values[nodes] for tree, nodes in zip(grown, leaves, strict=True))
                outputs.append(sum(reached, overall))
        joined = np.concatenate([np.empty((0, len(overall))), *outputs])
        return Learned(states, torch.from_numpy(joined), {}, [{"epoch": self.trees}])

    def _tree(self, tree: Any, model: Any, task: Task) -> Tree:
        """Its values are class shares, or the targets' mean and mean square."""
        values = tree.value[:, 0]
        if task.target:
            values = np.column_stack([values, values[:, 0] ** 2 + tree.impurity])
        else:
            values = values @ np.eye(task.n_classes)[model.classes_]  # a fold may lack a class
        branches = np.column_stack([tree.children_left, tree.children_right])
        return Tree(tree.feature, tree.threshold, branches, values / (self.trees + 1))

    def _smoothed(self, tree: Tree, task: Task) -> np.ndarray:
        """The shares at its root, with one more example of each class."""
        added = 1 / task.n_train
        return (tree.values[0] + added / (self.trees + 1)) / (1 + added * task.n_classes)


@dataclass(frozen=True, kw_only=True)
class Forest(LearnerMethod):
    """Extra trees: many decision trees with random splits, averaged."""

    training_effort = 0.7

    ood_score: ProbabilityScore
    trees: Annotated[Count, Le(10_000)]
    leaf_size: Count
    column_share: Share

    @property
    def learner(self) -> Learner:
        return self.shared_with(ExtraTrees)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        predictor: Any = VectorPredictor(trees.Forest(state), self.read)
        # A row's target marks its leaf in every tree, and those leaves overlap only around the row.
        if task.target and self.leaf_size < ROWS_OF_A_MEAN:
            option = f"method.leaf_size={ROWS_OF_A_MEAN}"
            predictor.held_rows = f"the leaves of forest, which {option} avoids"
        return predictor

    def read(self, outputs: Tensor) -> Any:
        return Prediction.from_log_probs(outputs.log())
