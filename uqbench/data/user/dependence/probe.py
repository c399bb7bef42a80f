"""A quick forest that measures how much it helps to have seen other rows of the same unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqbench.core.one_standard_error import standard_error
from uqbench.core.splitting import Fold, make_folds
from uqbench.data.user.dependence.rows import Rows, SearchColumn

_MAX_ROWS = 1200
_MAX_INPUTS = 60
_N_FOLDS = 4
_N_TREES = 12
_MIN_SAMPLED_UNITS = 40
_MIN_ROWS_PER_LEVEL = 10  # of a category whose mean is taken out of the labels

# A gain in squared error must pass each of these that applies.
_MIN_ERROR_RATIO = 1.15
_MIN_GAIN_IN_VARIANCE = 0.002  # as a share of a target's variance
MIN_BRIER_GAIN = 0.03  # which is about two points of accuracy
_MIN_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Probe:
    """The forest's out-of-fold predictions of a sample, each [n, classes] or [n, 1].

    Attributes:
        truth: The one-hot classes, or the targets.
        on_new_units: The predictions with folds that keep each unit whole.
        on_known_units: Those with random folds, where the inputs may reveal the unit.
        with_unit_effect: Those on new units plus the mean residual of the unit's other rows, as if
            the unit were an input.
    """

    truth: np.ndarray
    on_new_units: np.ndarray
    on_known_units: np.ndarray
    with_unit_effect: np.ndarray

    @property
    def inputs_reveal_unit(self) -> bool:
        """Whether a model would recognise the unit, and gain by it, even without its column."""
        return self._beats_new_units(self.on_known_units)

    @property
    def unit_matters(self) -> bool:
        """Whether a model does clearly better on a known unit than on a new one."""
        return self.inputs_reveal_unit or self._beats_new_units(self.with_unit_effect)

    def describe_scores(self, unit_is_input: bool) -> tuple[str, str]:
        """Return the accuracy or the RMSE in words, on new units and on known ones."""
        on_known = self.on_known_units
        if unit_is_input:
            on_known = min(on_known, self.with_unit_effect, key=self._total_squared_error)
        return self._describe_score(self.on_new_units), self._describe_score(on_known)

    def _squared_errors(self, predicted: np.ndarray) -> np.ndarray:
        return np.square(predicted - self.truth).sum(axis=1)

    def _total_squared_error(self, predicted: np.ndarray) -> float:
        return float(self._squared_errors(predicted).sum())

    def _beats_new_units(self, predicted: np.ndarray) -> bool:
        """Return whether these predictions err clearly less than those on new units."""
        errors = self._squared_errors(predicted)
        gains = self._squared_errors(self.on_new_units) - errors
        has_classes = self.truth.shape[1] > 1
        threshold = max(
            (_MIN_ERROR_RATIO - 1) * errors.mean(),
            MIN_BRIER_GAIN if has_classes else _MIN_GAIN_IN_VARIANCE * self.truth.var(),
            _MIN_STANDARD_ERRORS * standard_error(gains),
        )
        return bool(gains.mean() > threshold)

    def _describe_score(self, predicted: np.ndarray) -> str:
        if self.truth.shape[1] == 1:
            return f"an RMSE of {np.sqrt(self._squared_errors(predicted).mean()):.3g}"
        accuracy = np.mean(predicted.argmax(axis=1) == self.truth.argmax(axis=1))
        return f"an accuracy of {accuracy:.2f}"


def probe_units(rows: Rows, units: np.ndarray, inputs: Sequence[SearchColumn]) -> Probe:
    """Cross-validate on these inputs, with folds that keep each unit whole and with random ones."""
    random = np.random.default_rng(0)
    sample = _sample_whole_units(units, random)
    _, units = np.unique(units[sample], return_inverse=True)
    x, truth = _inputs_and_truth(rows, inputs, sample)

    unit_folds = make_folds(len(sample), _N_FOLDS, groups=units, seed=random)
    on_new_units = _predict_out_of_fold(x, truth, unit_folds)
    on_known_units = _predict_out_of_fold(x, truth, _with_random_rows(unit_folds, random))

    # The mean residual of the unit's other rows, shrunk as by one more row without any.
    residuals = truth - on_new_units
    unit_sums = np.zeros((units.max() + 1, truth.shape[1]))
    np.add.at(unit_sums, units, residuals)
    unit_effects = (unit_sums[units] - residuals) / np.bincount(units)[units, None]
    return Probe(truth, on_new_units, on_known_units, on_new_units + unit_effects)


def sample_residuals(rows: Rows, inputs: Sequence[SearchColumn]) -> tuple[np.ndarray, np.ndarray]:
    """Return some rows, and what the inputs leave unexplained of their labels, [n, outputs]."""
    sample = np.random.default_rng(0).permutation(len(rows))[:_MAX_ROWS]
    x, truth = _inputs_and_truth(rows, inputs, sample)
    # Trees are slow to learn a level for each shop, so such means are taken out first.
    for column in inputs[:_MAX_INPUTS]:
        if not (column.is_category or column.is_integer):
            continue
        _, levels, counts = np.unique(column.codes[sample], return_inverse=True, return_counts=True)
        if len(counts) <= len(sample) / _MIN_ROWS_PER_LEVEL:
            sums = np.column_stack([np.bincount(levels, output) for output in truth.T])
            truth = truth - (sums / counts[:, None])[levels]
    folds = make_folds(len(sample), _N_FOLDS, seed=None)  # the sample is shuffled already
    return sample, truth - _predict_out_of_fold(x, truth, folds)


def _with_random_rows(folds: Sequence[Fold], random: np.random.Generator) -> list[Fold]:
    """Return folds of the same sizes as these, but of random rows."""
    n_rows = sum(len(fold.scored) for fold in folds)
    new_row = np.argsort(random.permutation(n_rows))
    return [Fold(np.sort(new_row[train]), np.sort(new_row[scored])) for train, scored in folds]


def _sample_whole_units(units: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the rows of some whole units, or of equal parts of large ones."""
    shuffled = random.permutation(len(units))
    if len(units) <= _MAX_ROWS:
        return shuffled
    unit_ranks = random.permutation(units.max() + 1)[units]
    order = shuffled[np.argsort(unit_ranks[shuffled], kind="stable")]
    unit_starts = np.searchsorted(unit_ranks[order], unit_ranks[order])
    index_in_unit = np.arange(len(order)) - unit_starts
    rows_per_unit = _MAX_ROWS // min(len(np.unique(units)), _MIN_SAMPLED_UNITS)
    return order[index_in_unit < rows_per_unit][:_MAX_ROWS]


def _inputs_and_truth(
    rows: Rows, inputs: Sequence[SearchColumn], sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample's standardised inputs, and its targets or one-hot classes."""
    columns = [_standardised(column.values[sample]) for column in inputs[:_MAX_INPUTS]]
    x = np.column_stack(columns) if columns else np.zeros((len(sample), 1))
    labels = rows.labels[sample, None]
    if rows.label.is_category:
        return x, (labels == np.unique(labels)).astype(float)
    return x, labels


def _standardised(values: np.ndarray) -> np.ndarray:
    """Standardise a column, after filling its gaps with the median and clipping its extremes."""
    values = values.astype(float)
    if np.isnan(values).all():
        return np.zeros(len(values))
    low, median, high = np.nanquantile(values, [0.005, 0.5, 0.995])
    values = np.nan_to_num(values, nan=median).clip(low, high)
    return (values - values.mean()) / (values.std() or 1)


def _predict_out_of_fold(x: np.ndarray, truth: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Predict each row by extra trees that have not seen it, on top of a line for a target."""
    from sklearn import config_context  # slow to import
    from sklearn.tree import ExtraTreeRegressor

    predicted = np.zeros_like(truth)
    x_float32 = x.astype(np.float32)  # as trees need it, when they are spared their checks
    random = np.random.RandomState()  # to seed it again is far quicker than to make another
    for train, scored in folds:
        if not len(scored):
            continue
        trend = _linear_trend(x, truth, train) if truth.shape[1] == 1 else np.zeros_like(truth)
        predicted[scored] = trend[scored]
        x_train, residuals = x_float32[train], (truth - trend)[train]
        for seed in range(_N_TREES):
            random.seed(seed)
            tree = ExtraTreeRegressor(max_features=0.5, min_samples_leaf=2, random_state=random)
            with config_context(skip_parameter_validation=True):
                tree.fit(x_train, residuals, check_input=False)
            votes = tree.predict(x_float32[scored], check_input=False)
            predicted[scored] += votes.reshape(len(scored), -1) / _N_TREES
    return predicted


def _linear_trend(x: np.ndarray, targets: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return a ridge regression's predictions. Trees alone would be coarser than a small effect."""
    centred = x - x[train].mean(axis=0)
    mean = targets[train].mean()
    gram = centred[train].T @ centred[train] + np.eye(x.shape[1])
    return mean + centred @ np.linalg.solve(gram, centred[train].T @ (targets[train] - mean))
