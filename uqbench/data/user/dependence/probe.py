"""A quick forest that measures how much it helps to have seen other rows of the same unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.data.user.dependence.rows import Column, Rows

_MOST_ROWS, _MOST_INPUTS, _FOLDS, _TREES = 1200, 60, 4, 12
_LEAST_SAMPLED_UNITS = 40
_ROWS_OF_A_LEVEL = 10
_LEAST_RATIO = 1.15  # of the squared errors
_LEAST_GAIN = 0.002  # as a share of a target's variance
_LEAST_BRIER_GAIN = 0.03  # which is about two points of accuracy
_CLEAR_ERRORS = 3


@dataclass(frozen=True)
class Probe:
    """The forest's predictions of a sample, each [n, classes] or [n, 1]."""

    truth: np.ndarray
    on_new_units: np.ndarray
    on_known_units: np.ndarray  # from the other inputs alone, which may betray the unit
    on_named_units: np.ndarray  # with the unit's mean error added, as if it were an input

    @property
    def inputs_betray_the_unit(self) -> bool:
        """Whether a model would recognise the unit even without its column."""
        return self._gains(self.on_known_units)

    @property
    def unit_matters(self) -> bool:
        """Whether a model does clearly better on a known unit than on a new one."""
        return self.inputs_betray_the_unit or self._gains(self.on_named_units)

    def figures(self, is_named: bool) -> tuple[str, str]:
        """Return the accuracy or the RMSE in words, on new units and on known ones."""
        known = self.on_known_units
        if is_named and self._errors(self.on_named_units).sum() < self._errors(known).sum():
            known = self.on_named_units
        return self._figure(self.on_new_units), self._figure(known)

    def _errors(self, predicted: np.ndarray) -> np.ndarray:
        return np.square(predicted - self.truth).sum(axis=1)

    def _gains(self, predicted: np.ndarray) -> bool:
        errors = self._errors(predicted)
        gains = self._errors(self.on_new_units) - errors
        least = max(
            (_LEAST_RATIO - 1) * errors.mean(),
            _LEAST_BRIER_GAIN if self.truth.shape[1] > 1 else _LEAST_GAIN * self.truth.var(),
            _CLEAR_ERRORS * gains.std() / np.sqrt(len(gains)),
        )
        return bool(gains.mean() > least)

    def _figure(self, predicted: np.ndarray) -> str:
        if self.truth.shape[1] == 1:
            return f"an RMSE of {np.sqrt(self._errors(predicted).mean()):.3g}"
        accuracy = np.mean(predicted.argmax(axis=1) == self.truth.argmax(axis=1))
        return f"an accuracy of {accuracy:.2f}"


def probe(rows: Rows, units: np.ndarray, inputs: Sequence[Column]) -> Probe:
    """Cross-validate on these inputs, with folds that keep each unit whole and with random ones."""
    random = np.random.default_rng(0)
    sample = _sample_of_units(units, random)
    units = np.unique(units[sample], return_inverse=True)[1]
    x, truth = _arrays(rows, inputs, sample)

    by_unit = (random.permutation(units.max() + 1) % _FOLDS)[units]
    on_new = _out_of_fold(x, truth, by_unit)
    on_known = _out_of_fold(x, truth, random.permutation(by_unit))

    # The mean error of the unit's other rows, shrunk as by one more row without any.
    errors = truth - on_new
    sums = np.zeros((units.max() + 1, truth.shape[1]))
    np.add.at(sums, units, errors)
    on_named = on_new + (sums[units] - errors) / np.bincount(units)[units, None]
    return Probe(truth, on_new, on_known, on_named)


def errors_in_a_sample(rows: Rows, inputs: Sequence[Column]) -> tuple[np.ndarray, np.ndarray]:
    """Return some rows, and what the inputs leave unexplained of their labels, [n, outputs]."""
    sample = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    x, truth = _arrays(rows, inputs, sample)
    for column in inputs[:_MOST_INPUTS]:  # trees are slow to learn a level for each shop
        if column.variable.is_category or column.is_whole:
            _, codes, counts = np.unique(
                column.codes[sample], return_inverse=True, return_counts=True
            )
            if len(counts) <= len(sample) / _ROWS_OF_A_LEVEL:
                sums = np.column_stack([np.bincount(codes, output) for output in truth.T])
                truth = truth - (sums / counts[:, None])[codes]
    return sample, truth - _out_of_fold(x, truth, np.arange(len(sample)) % _FOLDS)


def _arrays(
    rows: Rows, inputs: Sequence[Column], sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample's inputs, and its targets or one-hot classes."""
    values = [_as_input(column, sample) for column in inputs[:_MOST_INPUTS]]
    x, labels = np.column_stack(values or [np.zeros(len(sample))]), rows.labels[sample, None]
    if rows.label.variable.is_category:
        return x, (labels == np.unique(labels)).astype(float)
    return x, labels


def _sample_of_units(units: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return whole units, or equal parts of large ones, so that rows keep their siblings."""
    shuffled = random.permutation(len(units))
    if len(units) <= _MOST_ROWS:
        return shuffled
    turns = random.permutation(units.max() + 1)[units]
    order = shuffled[np.argsort(turns[shuffled], kind="stable")]
    place_in_unit = np.arange(len(order)) - np.searchsorted(turns[order], turns[order])
    most = _MOST_ROWS // min(len(np.unique(units)), _LEAST_SAMPLED_UNITS)
    return order[place_in_unit < most][:_MOST_ROWS]


def _as_input(column: Column, sample: np.ndarray) -> np.ndarray:
    """Return the column standardised, with its gaps and its extremes tamed."""
    values = column.variable.values[sample].astype(float)
    if np.isnan(values).all():
        return np.zeros(len(sample))
    low, middle, high = np.nanquantile(values, [0.005, 0.5, 0.995])
    values = np.nan_to_num(values, nan=middle).clip(low, high)
    return (values - values.mean()) / (values.std() or 1)


def _out_of_fold(x: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> np.ndarray:
    from sklearn.tree import ExtraTreeRegressor  # slow to import

    predicted, points = np.zeros_like(truth), x.astype(np.float32)
    for fold in np.unique(folds):
        train, test = folds != fold, folds == fold
        trend = _linear_trend(x, truth, train) if truth.shape[1] == 1 else np.zeros_like(truth)
        predicted[test] = trend[test]
        for seed in range(_TREES):
            tree = ExtraTreeRegressor(max_features=0.5, min_samples_leaf=2, random_state=seed)
            tree.fit(points[train], (truth - trend)[train], check_input=False)
            votes = tree.predict(points[test], check_input=False)
            predicted[test] += votes.reshape(test.sum(), -1) / _TREES
    return predicted


def _linear_trend(x: np.ndarray, targets: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return a ridge regression's predictions. Trees alone would be coarser than a small effect."""
    centred, mean = x - x[train].mean(axis=0), targets[train].mean()
    gram = centred[train].T @ centred[train] + np.eye(x.shape[1])
    return mean + centred @ np.linalg.solve(gram, centred[train].T @ (targets[train] - mean))
