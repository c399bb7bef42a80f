"""Target leakage: a few numeric columns from which the label or the target was computed.

One linear fit to all columns ranks them, and the leading ones are tried in a rule. For a target,
that is any linear rule, which covers a change of unit, a sum and a difference. Measurements may
well separate classes by some line, as they do the penguins, so a rule for classes must be one that
a person would write: a plain sum that is cut at thresholds, or the largest of several columns. The
same search on logarithms finds products and ratios.
"""

from collections.abc import Callable

import numpy as np

Rule = Callable[[np.ndarray, np.ndarray], bool]  # whether columns [N, K] give the answers [N]
MOST_ROWS = 2000  # that are worth searching
_MOST_CANDIDATES, _MOST_COLUMNS = 200, 12
_ROWS_FOR_A_WEIGHT = 10  # with fewer, a rule could be exact by chance
_FEWEST_OTHERS = 30  # rows outside the commonest class
_SLIPS = 0.02  # the share of the rows that may break a rule, as by a typing error
_ROUNDING = 0.01  # the mean error of an exact rule, as a share of that of a constant
_NARROW = 0.1  # a gap between two classes, in deviations of a sum
_RIDGE = 1e-4  # spreads the weight over columns that say the same, so that all of them rank high


def leaking_columns(columns: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return the indices of the columns [N, D] that give the answer away.

    A gap is NaN. The rows must be shuffled, or ties would follow the order of a sorted file.
    """
    if labels.dtype.kind == "f":
        leaking = _search(columns, labels, _is_linear)
        if leaking or np.mean(is_positive := labels > 0) < 0.5:
            return leaking
        return _search(_logs(columns[is_positive]), np.log(labels[is_positive]), _is_linear)
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(labels) - counts.max() < _FEWEST_OTHERS:
        return []
    return (
        _largest_names_the_class(columns, labels)
        or _largest_names_the_class(-columns, labels)
        or _search(columns, labels, _is_a_cut_sum)
        or _search(_logs(columns), labels, _is_a_cut_sum)
    )


def _largest_names_the_class(columns: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return a column for each class, if a row's class has the largest of them, as with votes."""
    chosen = (_standardised(columns).T @ _as_matrix(labels)).argmax(axis=0)
    if len(set(chosen)) < len(chosen):
        return []
    votes = np.nan_to_num(columns[:, chosen], nan=-np.inf)
    is_largest = votes == votes.max(axis=1, keepdims=True)
    agrees = is_largest[np.arange(len(labels)), labels]
    is_tied = is_largest.sum(axis=1) > 1
    others = len(labels) - np.bincount(labels).max()
    if np.count_nonzero(~agrees) > _SLIPS * others or is_tied.mean() > 0.5:
        return []
    return sorted(chosen.tolist())


def _search(columns: np.ndarray, answers: np.ndarray, rule: Rule) -> list[int]:
    ranked, signs = _ranked(columns, answers)

    def suffice(chosen: list[int]) -> bool:
        return _holds(rule, columns[:, chosen] * signs[chosen], answers)

    prefixes = (ranked[:count] for count in range(1, len(ranked) + 1))
    needed = next(filter(suffice, prefixes), [])
    if not needed:
        return []
    for column in needed[::-1]:
        if (others := [kept for kept in needed if kept != column]) and suffice(others):
            needed = others
    # One that follows from those, as the last of several shares does, would leak in their place.
    implied = [
        column
        for column in ranked
        if column not in needed and _holds(_is_linear, columns[:, needed], columns[:, column])
    ]
    return sorted(needed + implied)


def _ranked(columns: np.ndarray, answers: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the columns with the largest weights in a ridge regression, and all weights' signs."""
    if answers.dtype.kind == "f":  # a few far targets would decide the fit
        is_near = _without_largest(abs(answers - np.median(answers)))
        columns, answers = columns[is_near], answers[is_near]
    inputs = _standardised(columns)
    moments = inputs.T @ _as_matrix(answers)  # [D, C]
    sizes = np.linalg.norm(moments, axis=1)
    count = min(_MOST_CANDIDATES, len(inputs) // 3, int(np.count_nonzero(sizes)))
    candidates, weights = np.argsort(-sizes, kind="stable")[:count], np.zeros(len(sizes))
    if count:
        inputs, moments = inputs[:, candidates], moments[candidates]
        fitted = np.linalg.solve(inputs.T @ inputs + _RIDGE * len(inputs) * np.eye(count), moments)
        best_explained = np.linalg.eigh(moments.T @ fitted).eigenvectors[:, -1]  # mix of classes
        weights[candidates] = fitted @ best_explained
    ranked = np.argsort(-abs(weights), kind="stable")[: min(count, _MOST_COLUMNS)]
    return ranked.tolist(), np.sign(weights)


def _holds(rule: Rule, columns: np.ndarray, answers: np.ndarray) -> bool:
    """Whether the rule holds on the rows without a gap, which must be most of them."""
    is_whole = ~(np.isnan(columns).any(axis=1) | np.isnan(answers))
    fewest = max(len(answers) / 2, _ROWS_FOR_A_WEIGHT * (columns.shape[1] + 1))
    return bool(is_whole.sum() >= fewest) and rule(columns[is_whole], answers[is_whole])


def _is_linear(columns: np.ndarray, targets: np.ndarray) -> bool:
    """By least squares, fitted again without the rows that it misses most."""
    design = np.column_stack([_standardised(columns), np.ones(len(targets))])
    distances = abs(targets - np.median(targets))
    is_kept = _without_largest(distances)
    for _ in range(3):
        errors = abs(design @ np.linalg.lstsq(design[is_kept], targets[is_kept])[0] - targets)
        is_kept = _without_largest(errors)
    return bool(errors[is_kept].mean() < _ROUNDING * distances[is_kept].mean())


def _is_a_cut_sum(columns: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class has one stretch of the sum of several columns, but for a few slips."""
    counts = np.bincount(labels)
    if columns.shape[1] < 2 or (others := len(labels) - counts.max()) < _FEWEST_OTHERS:
        return False
    order = np.argsort(sums := columns.sum(axis=1), kind="stable")
    steps, is_change = np.diff(sums[order]), np.diff(labels[order]) != 0
    if is_change.sum() - (np.count_nonzero(counts) - 1) > _SLIPS * others:
        return False
    # A threshold runs through the rows, whereas clusters have empty space between them.
    return bool(steps[is_change].max() <= max(_NARROW * sums.std(), steps[~is_change].max()))


def _as_matrix(answers: np.ndarray) -> np.ndarray:
    """Standardised: [N, 1] for a target, and one-hot [N, C] for classes."""
    if answers.dtype.kind == "f":
        return _standardised(answers[:, None])
    return _standardised(np.eye(int(answers.max()) + 1)[answers])


def _without_largest(sizes: np.ndarray) -> np.ndarray:
    return sizes <= np.quantile(sizes, 1 - _SLIPS)


def _standardised(columns: np.ndarray) -> np.ndarray:
    """A gap gets the mean."""
    is_known = ~np.isnan(columns)
    means = np.nansum(columns, axis=0) / is_known.sum(axis=0).clip(min=1)
    centred = np.where(is_known, columns - means, 0)
    return centred / centred.std(axis=0).clip(min=1e-9 * abs(means) + 1e-300)


def _logs(columns: np.ndarray) -> np.ndarray:
    return np.log(np.where(columns > 0, columns, np.nan))
