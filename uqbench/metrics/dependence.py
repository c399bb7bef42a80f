"""Conformal thresholds for examples that come in groups or in time.

Split conformal prediction assumes that a new example is exchangeable with those of cal. An example
of a new group or of a later time is not, so its threshold has to be higher than the usual quantile.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uqbench.metrics.outputs import AnyOutputs, Outputs, concatenated

_MOST_PERIODS = 8
_FEWEST_UNITS = 4  # periods, whose spread gives an interval
_ROWS_OF_A_PERIOD = 30  # at least, since fewer say little about a coverage


@dataclass(frozen=True)
class Dependence:
    """What ties some examples to one another. With neither field, they are independent."""

    groups: np.ndarray | None = None  # [N]
    dates: np.ndarray | None = None  # [N]

    @classmethod
    def of(cls, split: Outputs) -> "Dependence":
        return cls(split.groups, split.dates)

    def take(self, rows: np.ndarray) -> "Dependence":
        return Dependence(*(None if ties is None else ties[rows] for ties in vars(self).values()))

    def units(self) -> np.ndarray | None:
        """Return each example's period or group, whichever are fewer, for a figure's interval.

        A period is named by its first time, so that those of several splits stay apart.
        """
        if self.dates is None or (periods := periods_of(self.dates)).max() + 1 < _FEWEST_UNITS:
            return self.groups
        if self.groups is not None and len(np.unique(self.groups)) <= periods.max():
            return self.groups
        starts = [self.dates[periods == period].min() for period in range(periods.max() + 1)]
        return np.array(starts).astype(float)[periods]

    def least_threshold(self, scores: np.ndarray, alpha: float) -> float:
        """Return the threshold that these examples' groups and times call for, if any do."""
        threshold = -math.inf
        if self.groups is not None:
            threshold = _for_new_groups(scores, self.groups, alpha)
        if self.dates is not None:
            threshold = max(threshold, _for_every_period(scores, self.dates, alpha))
        return threshold


INDEPENDENT = Dependence()


def cal_of_saved_model(predictions: Mapping[str, AnyOutputs]) -> AnyOutputs:
    """Return cal, followed by the test split if that is a later period.

    A saved model meets rows that are later still, so it has to cover the latest period too. No
    figure rests on these thresholds: the test split is scored with those of cal alone.
    """
    cal, test = predictions["cal"], predictions.get("test")
    if test is None or test.dates is None or cal.dates is None:
        return cal
    is_later = test.dates.dtype == cal.dates.dtype and test.dates.min() > cal.dates.max()
    return concatenated(cal, test) if is_later else cal


def effective_size(scores: np.ndarray, groups: np.ndarray) -> float:
    """Return the number of independent examples that would tell as much about these scores.

    It is their number over the design effect of their ranks (Kish, 1965): the number of groups if
    a group's scores are all alike, and the number of examples if the groups do not matter.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _, places, ties = np.unique(scores, return_inverse=True, return_counts=True)
    if len(sizes) == 1 or len(ties) == 1:  # nothing shows how groups differ
        return len(scores)
    ranks = (ties.cumsum() - ties / 2)[places] - len(scores) / 2
    design_effect = np.square(np.bincount(groups, ranks)).sum() / np.square(ranks).sum()
    design_effect *= (1 - 1 / len(scores)) / (1 - 1 / len(sizes))  # for the estimated mean
    fewest = len(scores) ** 2 / np.square(sizes).sum()
    return float(max(len(scores) / max(design_effect, 1), fewest))


def periods_of(dates: np.ndarray, fewest: int = 1) -> np.ndarray:
    """Number the examples by their period, from 0 on. The examples of one time share theirs."""
    count = np.clip(len(dates) // _ROWS_OF_A_PERIOD, fewest, _MOST_PERIODS)
    _, places, ties = np.unique(dates, return_inverse=True, return_counts=True)
    middles = (ties.cumsum() - ties / 2) / len(dates)
    return np.unique((count * middles).astype(int), return_inverse=True)[1][places]


def _for_new_groups(scores: np.ndarray, groups: np.ndarray, alpha: float) -> float:
    """The conformal quantile, with the correction for a finite sample at the effective size.

    Where groups are alike within, this is hierarchical conformal prediction (Lee, Barber and
    Willett, 2023). That is infinite for very few groups. Student's prediction interval then says
    how far to go, as if the scores were the sizes of Gaussian errors.
    """
    size = effective_size(scores, groups)
    rank = math.ceil(len(scores) * (1 - alpha) * (1 + 1 / size) - 1e-9)
    if rank <= len(scores):
        return _smallest(scores, rank)
    from scipy.special import stdtrit  # slow to import

    deviation = np.sqrt(np.square(scores.clip(min=0)).mean())
    return float(max(scores.max(), deviation * stdtrit(size, 1 - alpha / 2)))


def _for_every_period(scores: np.ndarray, dates: np.ndarray, alpha: float) -> float:
    """The least threshold that covers each period at the level, less one standard error.

    Without that allowance, the unluckiest period would widen the answers of data that never change.
    """
    periods, threshold = periods_of(dates), -math.inf
    for period in range(periods.max() + 1):
        members = scores[periods == period]
        covered = len(members) * (1 - alpha) - math.sqrt(len(members) * alpha * (1 - alpha))
        threshold = max(threshold, _smallest(members, max(math.ceil(covered), 1)))
    return threshold


def _smallest(scores: np.ndarray, rank: int) -> float:
    return float(np.partition(scores, rank - 1)[rank - 1])
