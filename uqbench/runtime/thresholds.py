"""The thresholds that turn a model's outputs into sets, intervals, flags and decisions.

They are fitted to held-out predictions (`uqbench.metrics.scoring`) and stored with the model. Each
part is optional, and a model gives an answer only if it has the part for it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from uqbench.runtime.bands import Band, Interval
from uqbench.runtime.mondrian import Grouping, SetThreshold, thresholds_by_row

UNFAMILIARITY = "unfamiliarity"  # the score that every saved model has beside its method's
NOVELTY = "novelty"  # the score by which alone a model flags, if it has it


def lac_scores(probs: np.ndarray) -> np.ndarray:
    """Return the nonconformity score of the least ambiguous classifier (Sadinle et al., 2019)."""
    return 1 - probs


def prediction_sets(
    scores: np.ndarray, threshold: SetThreshold | np.ndarray, allow_empty: bool = True
) -> np.ndarray:
    """Return, as a mask [N, C], the classes whose nonconformity is at most the threshold.

    Unless `allow_empty`, an empty set gets the likeliest class, which only adds coverage.
    """
    sets = scores <= np.asarray(threshold)
    if not allow_empty:
        empty_rows = np.flatnonzero(~sets.any(axis=1))
        sets[empty_rows, scores[empty_rows].argmin(axis=1)] = True
    return sets


@dataclass(frozen=True)
class ConformalSets:
    """The conformal quantiles of the LAC score, which give a set of classes for each input."""

    threshold: SetThreshold
    by_group: Mapping[str, SetThreshold] = field(default_factory=dict)  # by `group_key`
    allow_empty: bool = True

    def predict(self, probs: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Return the sets [N, C] of inputs whose groups are `groups` [N, columns]."""
        thresholds = thresholds_by_row(self.threshold, self.by_group, groups)
        return prediction_sets(lac_scores(probs), thresholds, self.allow_empty)


@dataclass(frozen=True)
class ConformalIntervals:
    """The conformal quantiles by which a forecast's `Band` is widened on each side.

    A half-width is in the band's own unit, such as the forecast's standard deviation.
    """

    half_width: float
    by_group: Mapping[str, float] = field(default_factory=dict)  # by `group_key`

    def half_widths(self, groups: np.ndarray | None) -> np.ndarray:
        """Return the half-width [N] for `groups` [N, columns], or [1] if all rows share one."""
        return thresholds_by_row(self.half_width, self.by_group, groups).ravel()


@dataclass(frozen=True)
class OODFlag:
    """The thresholds above which an input is flagged as out of distribution.

    Any threshold may be missing. Together they raise false alarms at `false_alarm_rate`.
    """

    false_alarm_rate: float | None = None  # None if no held-out examples set the thresholds
    unfamiliarity_threshold: float | None = None
    score_threshold: float | None = None  # on the method's declared OOD score
    novelty_threshold: float | None = None  # in place of the other two

    def predict(self, scores: Mapping[str, np.ndarray], ood_score: str) -> np.ndarray | None:
        """Return whether each input exceeds any threshold, or None if there is none."""
        if self.novelty_threshold is not None:
            return scores[NOVELTY] > self.novelty_threshold
        is_ood = None
        if self.score_threshold is not None:
            is_ood = scores[ood_score] > self.score_threshold
        if self.unfamiliarity_threshold is not None:
            is_unfamiliar = scores[UNFAMILIARITY] > self.unfamiliarity_threshold
            is_ood = is_unfamiliar if is_ood is None else is_ood | is_unfamiliar
        return is_ood


@dataclass(frozen=True)
class Deferral:
    """The error score above which a case goes to a person, so that the rest meet `max_error`."""

    max_error: float
    threshold: float  # minus infinity if the guarantee holds for no case


class StoredCosts(TypedDict):
    """A `CostMatrix` as model.pt, the manifest and run.json hold it."""

    matrix: list[list[float]]
    review: float | None


@dataclass(frozen=True)
class CostMatrix:
    """The cost of each decision for each true class, and of a person's review if that is one."""

    matrix: list[list[float]]  # [true classes, decisions]
    review: float | None = None

    def to_dict(self) -> StoredCosts:
        return {"matrix": self.matrix, "review": self.review}

    def to_array(self) -> np.ndarray:
        """Return the costs as [true classes, decisions], with any review as the last decision."""
        matrix = np.array(self.matrix, float)
        if self.review is None:
            return matrix
        return np.column_stack([matrix, np.full(len(matrix), self.review)])

    def decide(self, probs: np.ndarray) -> np.ndarray:
        """Return the index of each input's decision of least expected cost."""
        return (probs @ self.to_array()).argmin(axis=1)


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """All that a saved model needs, besides its outputs, to give its answers.

    >>> thresholds = Thresholds(alpha=0.1, intervals=ConformalIntervals(half_width=1.7), floor=0.0)
    >>> thresholds.to_dict()
    {'alpha': 0.1, 'floor': 0.0, 'reach': 1.7}
    >>> Thresholds.from_dict(thresholds.to_dict()) == thresholds
    True
    """

    alpha: float | None = None  # the share of labels that sets or intervals may miss
    sets: ConformalSets | None = None
    intervals: ConformalIntervals | None = None
    ood: OODFlag = OODFlag()
    deferral: Deferral | None = None
    costs: CostMatrix | None = None
    grouping: Grouping | None = None  # finds the groups that `by_group` has thresholds for
    floor: float = -math.inf  # the bounds of a numeric target
    ceiling: float = math.inf

    def predict_interval(
        self, forecast: Mapping[str, np.ndarray], groups: np.ndarray | None = None
    ) -> Interval | None:
        """Return the conformal intervals of a forecast, or None if there are no half-widths."""
        if self.intervals is None or self.alpha is None:
            return None
        band = Band.of(forecast, forecast["score_spread"], self.alpha)
        return band.widened(self.intervals.half_widths(groups), self.floor, self.ceiling)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> "Thresholds":
        """Read the thresholds that model.pt or the manifest holds, in any format."""
        stored = stored or {}
        by_group = stored.get("within", {})
        sets = intervals = deferral = None
        if "lac" in stored:
            sets = ConformalSets(stored["lac"], by_group, stored.get("empty_sets", True))
        if "reach" in stored:
            intervals = ConformalIntervals(stored["reach"], by_group)
        if "defer" in stored:
            deferral = Deferral(stored["max_error"], stored["defer"])
        return cls(
            alpha=stored.get("alpha"),
            sets=sets,
            intervals=intervals,
            ood=OODFlag(
                stored.get("false_alarm_rate"),
                stored.get("unfamiliar"),
                stored.get("ood"),
                stored.get("novel"),
            ),
            deferral=deferral,
            costs=CostMatrix(**stored["costs"]) if "costs" in stored else None,
            grouping=Grouping.restore(stored["by"]) if "by" in stored else None,
            floor=stored.get("floor", -math.inf),
            ceiling=stored.get("ceiling", math.inf),
        )

    def to_dict(self) -> dict[str, object]:
        """Return plain data for model.pt or the manifest. A part that is missing has no keys."""
        stored: dict[str, object] = {
            "false_alarm_rate": self.ood.false_alarm_rate,
            "unfamiliar": self.ood.unfamiliarity_threshold,
            "ood": self.ood.score_threshold,
            "novel": self.ood.novelty_threshold,
            "alpha": self.alpha,
            "floor": self.floor if math.isfinite(self.floor) else None,
            "ceiling": self.ceiling if math.isfinite(self.ceiling) else None,
        }
        if self.sets:
            stored["lac"] = self.sets.threshold
            stored["empty_sets"] = self.sets.allow_empty
            stored["within"] = dict(self.sets.by_group) or None
        if self.intervals:
            stored["reach"] = self.intervals.half_width
            stored["within"] = dict(self.intervals.by_group) or None
        if self.deferral:
            stored["max_error"] = self.deferral.max_error
            stored["defer"] = self.deferral.threshold
        if self.costs:
            stored["costs"] = self.costs.to_dict()
        if self.grouping:
            stored["by"] = self.grouping.as_plain_data()
        return {key: value for key, value in stored.items() if value is not None}
