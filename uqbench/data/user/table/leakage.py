"""Target leakage: a few numeric columns from which the label or the target was computed.

One linear fit to all columns ranks them, and the leading ones are tried in a rule. For a target,
that is any linear rule, which covers a change of unit, a sum and a difference. Measurements may
well separate classes by some line, as they do the penguins, so a rule for classes must be one that
a person would write: a plain sum that is cut at thresholds, or the largest of several columns. The
same search on logarithms finds products and ratios.
"""

from collections.abc import Callable

import numpy as np

Rule = Callable[[np.ndarray, np.ndarray], bool]  # whether columns [N, K] give the labels [N]

MOST_ROWS = 2000  # that are worth searching
TOLERATED_ERRORS = 0.02  # the share of the rows that may break a rule, as by a typing error
_MOST_CANDIDATES = 200  # columns in the ridge regression
_MOST_COLUMNS = 12  # in a rule
_ROWS_PER_WEIGHT = 10  # with fewer, a rule could be exact by chance
_FEWEST_MINORITY_ROWS = 30  # outside the commonest class
_USUAL_TOTAL = 0.8  # the share of the rows that have the planned number of raters, at least
_MAJORITY_IS_LABEL = 0.6  # the share of each class's rows that raters get right, on average
_TOLERANCE = 0.01  # the mean error of an exact rule, as a share of that of a constant
_NARROW_GAP = 0.1  # between two classes, in standard deviations of a sum
_RIDGE = 1e-4  # spreads the weight over columns that say the same, so that all of them rank high


def find_leaking_columns(columns: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return the indices of the columns [N, D] that give the classes or float targets away.

    A gap is NaN. The rows must be shuffled, or ties would follow the order of a sorted file.
    """
    if labels.dtype.kind == "f":
        leaking = _search(columns, labels, _is_linear)
        is_positive = labels > 0
        if leaking or is_positive.mean() < 0.5:
            return leaking
        return _search(_logs(columns[is_positive]), np.log(labels[is_positive]), _is_linear)
    _, labels = np.unique(labels, return_inverse=True)
    if _count_outside_majority(labels) < _FEWEST_MINORITY_ROWS:
        return []
    return (
        _find_argmax_rule(columns, labels)
        or _find_argmax_rule(-columns, labels)
        or _search(columns, labels, _is_thresholded_sum)
        or _search(_logs(columns), labels, _is_thresholded_sum)
    )


def find_vote_columns(columns: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return a column for each class, if those of the columns [N, D] seem to count raters' votes.

    The label is then their majority. Or it mostly is, and they add up to a number of raters that
    is nearly constant or has a column of its own.
    """
    _, labels = np.unique(labels, return_inverse=True)
    columns = np.nan_to_num(columns)
    candidates = np.flatnonzero(((columns >= 0) & (columns % 1 == 0)).all(axis=0))
    if len(candidates) <= labels.max() or _count_outside_majority(labels) < _FEWEST_MINORITY_ROWS:
        return []
    counts = columns[:, candidates]
    by_class = _column_by_class(counts, labels)
    votes = counts[:, by_class]  # [N, C]
    totals = votes.sum(axis=1)
    is_rated = totals > 0
    if len(set(by_class)) < len(by_class) or totals.max() < 2:
        return []
    _, sizes = np.unique(totals[is_rated], return_counts=True)
    is_total = (counts == totals[:, None]).all(axis=0)
    has_total = is_total.any() or sizes.max() >= _USUAL_TOTAL * is_rated.sum()
    is_right = votes.argmax(axis=1) == labels
    rated_per_class = np.bincount(labels, is_rated).clip(min=1)
    recall = np.mean(np.bincount(labels, is_right & is_rated) / rated_per_class)
    if (has_total and recall >= _MAJORITY_IS_LABEL) or _find_argmax_rule(votes, labels):
        return candidates[by_class].tolist()
    return []


def _column_by_class(columns: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the column that each class correlates with most."""
    return np.asarray((_standardised(columns).T @ _label_matrix(labels)).argmax(axis=0))


def _find_argmax_rule(columns: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return a column for each class, if a row's class has the largest of them, as with votes."""
    column_by_class = _column_by_class(columns, labels)
    if len(set(column_by_class)) < len(column_by_class):
        return []
    votes = np.nan_to_num(columns[:, column_by_class], nan=-np.inf)  # [N, C]
    is_largest = votes == votes.max(axis=1, keepdims=True)
    n_errors = np.count_nonzero(~is_largest[np.arange(len(labels)), labels])
    is_tied = is_largest.sum(axis=1) > 1
    if n_errors > TOLERATED_ERRORS * _count_outside_majority(labels) or is_tied.mean() > 0.5:
        return []
    return sorted(column_by_class.tolist())


def _search(columns: np.ndarray, labels: np.ndarray, rule: Rule) -> list[int]:
    """Return columns on which the rule holds, by forward selection and backward elimination."""
    ranked, signs = _rank_columns(columns, labels)

    def suffice(chosen: list[int]) -> bool:
        return _holds(rule, columns[:, chosen] * signs[chosen], labels)

    prefixes = (ranked[:count] for count in range(1, len(ranked) + 1))
    needed = next(filter(suffice, prefixes), None)
    if needed is None:
        return []
    for column in needed[::-1]:
        others = [other for other in needed if other != column]
        if others and suffice(others):
            needed = others
    # One that follows from those, as the last of several shares does, would leak in their place.
    implied = [
        column
        for column in ranked
        if column not in needed and _holds(_is_linear, columns[:, needed], columns[:, column])
    ]
    return sorted(needed + implied)


def _rank_columns(columns: np.ndarray, labels: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the columns with the largest weights in a ridge regression, and all weights' signs."""
    if labels.dtype.kind == "f":  # a few far targets would decide the fit
        is_kept = _all_but_largest(abs(labels - np.median(labels)))
        columns, labels = columns[is_kept], labels[is_kept]
    inputs = _standardised(columns)
    covariances = inputs.T @ _label_matrix(labels)  # [D, C]
    strengths = np.linalg.norm(covariances, axis=1)
    count = min(_MOST_CANDIDATES, len(inputs) // 3, int(np.count_nonzero(strengths)))
    weights = np.zeros(len(strengths))
    if count:
        candidates = np.argsort(-strengths, kind="stable")[:count]
        inputs, covariances = inputs[:, candidates], covariances[candidates]
        gram = inputs.T @ inputs + _RIDGE * len(inputs) * np.eye(count)
        weights_by_class = np.linalg.solve(gram, covariances)  # [count, C]
        # As in discriminant analysis, take the contrast of the classes that is explained best.
        contrast = np.linalg.eigh(covariances.T @ weights_by_class).eigenvectors[:, -1]
        weights[candidates] = weights_by_class @ contrast
    ranked = np.argsort(-abs(weights), kind="stable")[: min(count, _MOST_COLUMNS)]
    return ranked.tolist(), np.sign(weights)


def _holds(rule: Rule, columns: np.ndarray, labels: np.ndarray) -> bool:
    """Say whether the rule holds on the rows without a gap, which must be most of them."""
    is_complete = ~(np.isnan(columns).any(axis=1) | np.isnan(labels))
    fewest_rows = max(len(labels) / 2, _ROWS_PER_WEIGHT * (columns.shape[1] + 1))
    if is_complete.sum() < fewest_rows:
        return False
    return rule(columns[is_complete], labels[is_complete])


def _is_linear(columns: np.ndarray, targets: np.ndarray) -> bool:
    """Say whether least trimmed squares fits the targets, up to their rounding."""
    design = np.column_stack([_standardised(columns), np.ones(len(targets))])
    errors_of_median = abs(targets - np.median(targets))
    is_kept = _all_but_largest(errors_of_median)
    for _ in range(3):
        weights = np.linalg.lstsq(design[is_kept], targets[is_kept])[0]
        errors = abs(design @ weights - targets)
        is_kept = _all_but_largest(errors)
    return bool(errors[is_kept].mean() < _TOLERANCE * errors_of_median[is_kept].mean())


def _is_thresholded_sum(columns: np.ndarray, labels: np.ndarray) -> bool:
    """Say whether each class has one stretch of the sum of several columns, but for a few rows."""
    n_minority = _count_outside_majority(labels)
    if columns.shape[1] < 2 or n_minority < _FEWEST_MINORITY_ROWS:
        return False
    sums = columns.sum(axis=1)
    order = np.argsort(sums, kind="stable")
    is_change = np.diff(labels[order]) != 0
    n_thresholds = np.count_nonzero(np.bincount(labels)) - 1
    if is_change.sum() - n_thresholds > TOLERATED_ERRORS * n_minority:
        return False
    # A threshold runs through the rows, whereas clusters have empty space between them.
    steps = np.diff(sums[order])
    return bool(steps[is_change].max() <= max(_NARROW_GAP * sums.std(), steps[~is_change].max()))


def _count_outside_majority(labels: np.ndarray) -> int:
    """Count the rows outside the commonest class."""
    return len(labels) - np.bincount(labels).max()


def _label_matrix(labels: np.ndarray) -> np.ndarray:
    """Return a target as [N, 1], or classes as one-hot [N, C], with each column standardised."""
    if labels.dtype.kind == "f":
        return _standardised(labels[:, None])
    return _standardised(np.eye(int(labels.max()) + 1)[labels])


def _all_but_largest(values: np.ndarray) -> np.ndarray:
    """Mark all values but the largest few, which a rule may miss."""
    return values <= np.quantile(values, 1 - TOLERATED_ERRORS)


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Standardise each column, with its mean in the place of each gap."""
    is_known = ~np.isnan(columns)
    means = np.nansum(columns, axis=0) / is_known.sum(axis=0).clip(min=1)
    centred = np.where(is_known, columns - means, 0)
    return centred / centred.std(axis=0).clip(min=1e-9 * abs(means) + 1e-300)


def _logs(columns: np.ndarray) -> np.ndarray:
    return np.log(np.where(columns > 0, columns, np.nan))
