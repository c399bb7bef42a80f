"""Conformal thresholds for examples that come in groups or in time.

Split conformal prediction assumes that a new example is exchangeable with those of cal. An example
of a new group or of a later time is not, so its threshold has to be higher than the usual quantile.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uqbench.metrics.outputs import Outputs, OutputsT, concatenate_outputs

_MAX_PERIODS = 8
_MIN_PERIODS_FOR_INTERVAL = 4  # the spread between fewer says too little about a metric's variance
_MIN_PERIOD_ROWS = 30  # fewer say little about a coverage


@dataclass(frozen=True)
class Dependence:
    """The groups and dates that tie examples to one another. With neither, they are independent."""

    groups: np.ndarray | None = None  # [N]
    dates: np.ndarray | None = None  # [N]

    @classmethod
    def of(cls, split: Outputs) -> "Dependence":
        return cls(split.groups, split.dates)

    def take(self, rows: np.ndarray) -> "Dependence":
        return Dependence(
            groups=None if self.groups is None else self.groups[rows],
            dates=None if self.dates is None else self.dates[rows],
        )

    def clusters(self) -> np.ndarray | None:
        """Return each example's cluster for a metric's interval: its period or its group.

        It takes whichever are fewer. A period is named by its first date, so that the periods of
        several splits stay apart.
        """
        if self.dates is None:
            return self.groups
        periods = split_into_periods(self.dates)
        count = periods.max() + 1
        if count < _MIN_PERIODS_FOR_INTERVAL:
            return self.groups
        if self.groups is not None and len(np.unique(self.groups)) < count:
            return self.groups
        starts = [self.dates[periods == period].min() for period in range(count)]
        return np.array(starts).astype(float)[periods]

    def has_too_few_groups(self, scores: np.ndarray, alpha: float) -> bool:
        """Tell whether the groups are so few that even the highest score is too low a threshold."""
        if self.groups is None or not len(scores):
            return False
        return _rank_for_new_groups(scores, self.groups, alpha) > len(scores)

    def min_threshold(self, scores: np.ndarray, alpha: float) -> float:
        """Return the threshold that the groups and dates call for, or minus infinity."""
        threshold = -math.inf
        if self.groups is not None:
            threshold = _threshold_for_new_groups(scores, self.groups, alpha)
        if self.dates is not None:
            threshold = max(threshold, _threshold_for_every_period(scores, self.dates, alpha))
        return threshold


INDEPENDENT = Dependence()


def cal_for_saved_model(predictions: Mapping[str, OutputsT]) -> OutputsT:
    """Return cal, followed by the test split if that is a later period.

    A saved model meets rows that are later still, so it has to cover the latest period too. No
    figure rests on these thresholds: the test split is scored with those of cal alone.
    """
    cal, test = predictions["cal"], predictions.get("test")
    if test is None or test.dates is None or cal.dates is None:
        return cal
    is_later = test.dates.dtype == cal.dates.dtype and test.dates.min() > cal.dates.max()
    return concatenate_outputs(cal, test) if is_later else cal


def effective_size(scores: np.ndarray, groups: np.ndarray) -> float:
    """Return the number of independent examples that would tell as much about these scores.

    It is their number over the design effect of their ranks (Kish, 1965): the number of groups if
    a group's scores are all alike, and the number of examples if the groups do not matter.
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _, score_indices, ties = np.unique(scores, return_inverse=True, return_counts=True)
    if len(group_sizes) == 1 or len(ties) == 1:  # nothing shows how groups differ
        return len(scores)
    centred_ranks = (ties.cumsum() - ties / 2)[score_indices] - len(scores) / 2
    group_sums = np.bincount(group_indices, centred_ranks)
    design_effect = np.square(group_sums).sum() / np.square(centred_ranks).sum()
    design_effect *= (1 - 1 / len(scores)) / (1 - 1 / len(group_sizes))  # the mean was estimated
    size_if_alike = len(scores) ** 2 / np.square(group_sizes).sum()
    return float(max(len(scores) / max(design_effect, 1), size_if_alike))


def split_into_periods(dates: np.ndarray, min_periods: int = 1) -> np.ndarray:
    """Cut the dates into periods of about equal size, and return each example's, from 0 on.

    The examples of one date share their period.
    """
    count = np.clip(len(dates) // _MIN_PERIOD_ROWS, min_periods, _MAX_PERIODS)
    _, date_indices, ties = np.unique(dates, return_inverse=True, return_counts=True)
    relative_ranks = (ties.cumsum() - ties / 2) / len(dates)
    # A date with many examples may leave a period empty, so the periods are numbered again.
    _, periods = np.unique((count * relative_ranks).astype(int), return_inverse=True)
    return periods[date_indices]


def _threshold_for_new_groups(scores: np.ndarray, groups: np.ndarray, alpha: float) -> float:
    """Return the conformal quantile, with its correction for a finite sample at the effective size.

    Where groups are alike within, this is hierarchical conformal prediction (Lee, Barber and
    Willett, 2023). That is infinite for very few groups. Student's prediction interval then says
    how far to go, as if the scores were the sizes of Gaussian errors.
    """
    rank = _rank_for_new_groups(scores, groups, alpha)
    if rank <= len(scores):
        return _order_statistic(scores, rank)
    from scipy.special import stdtrit  # slow to import

    size = effective_size(scores, groups)
    deviation = np.sqrt(np.square(scores.clip(min=0)).mean())
    return float(max(scores.max(), deviation * stdtrit(size, 1 - alpha / 2)))


def _rank_for_new_groups(scores: np.ndarray, groups: np.ndarray, alpha: float) -> int:
    size = effective_size(scores, groups)
    return math.ceil(len(scores) * (1 - alpha) * (1 + 1 / size) - 1e-9)


def _threshold_for_every_period(scores: np.ndarray, dates: np.ndarray, alpha: float) -> float:
    """Return the least threshold that covers each period at the level, less one standard error.

    Without that allowance, the unluckiest period would widen the answers of data that never change.
    """
    periods = split_into_periods(dates)
    threshold = -math.inf
    for period in range(periods.max() + 1):
        period_scores = scores[periods == period]
        count = len(period_scores)
        to_cover = count * (1 - alpha) - math.sqrt(count * alpha * (1 - alpha))
        threshold = max(threshold, _order_statistic(period_scores, max(math.ceil(to_cover), 1)))
    return threshold


def _order_statistic(scores: np.ndarray, rank: int) -> float:
    """Return the score of this rank, where the least has rank 1."""
    return float(np.partition(scores, rank - 1)[rank - 1])
