"""From a model's outputs to its answers: a set or an interval, and its flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from uqbench.runtime.bands import Band, Interval, median_of
from uqbench.runtime.groups import limits_by_row

UNFAMILIARITY = "unfamiliarity"  # the score that every saved model has beside its method's
REVIEW = "review"
Arrays = Mapping[str, np.ndarray]
Limit = float | list[float]  # for all classes, or for each


def lac_scores(probs: np.ndarray) -> np.ndarray:
    return 1 - probs


def sets_of(scores: np.ndarray, limit: Limit, may_be_empty: bool = True) -> np.ndarray:
    """[N, C]. An empty set is filled with the likeliest class, which only adds coverage."""
    sets = scores <= np.asarray(limit)
    if not may_be_empty:
        empty = np.flatnonzero(~sets.any(axis=1))
        sets[empty, scores[empty].argmin(axis=1)] = True
    return sets


def decided(probs: np.ndarray, costs: Mapping[str, Any]) -> np.ndarray:
    """The class of least expected cost, or the place after the classes for a person's review."""
    return (probs @ prices_of(costs)).argmin(axis=1)


def prices_of(costs: Mapping[str, Any]) -> np.ndarray:
    """[true classes, decisions]"""
    matrix, review = np.array(costs["matrix"], float), costs["review"]
    return matrix if review is None else np.column_stack([matrix, np.full(len(matrix), review)])


class Answers(NamedTuple):
    """For N inputs. What a model's thresholds do not give is None."""

    outputs: Arrays
    errors: np.ndarray  # why an input has no answer, or an empty text
    sets: np.ndarray | None
    interval: Interval | None
    is_ood: np.ndarray | None
    defer: np.ndarray | None
    decisions: np.ndarray | None  # as `decided` gives them
    bounds: tuple[float, float]  # of a target
    reasons: np.ndarray | None = None

    @property
    def median(self) -> np.ndarray:
        return median_of(self.outputs).clip(*self.bounds)

    def named_decisions(self, class_names: Sequence[str]) -> np.ndarray | None:
        if self.decisions is None:
            return None
        names = np.array([*class_names, REVIEW, None], object)
        return names[np.where(self.errors == "", self.decisions, -1)]

    @property
    def scores(self) -> dict[str, np.ndarray]:
        return _scores_in(self.outputs)

    def columns(self, class_names: Sequence[str]) -> dict[str, np.ndarray]:
        found: dict[str, Any] = {}
        if self.interval:
            low, high = self.interval
            found = {"mean": self.outputs["mean"], "low": low, "high": high, "is_ood": self.is_ood}
            found["median"] = self.median
        else:
            probs, deviations = np.exp(self.outputs["log_probs"]), self.outputs.get("probs_std")
            found["class"] = likeliest(probs, np.array(class_names, object))
            found["conformal_set"] = None if self.sets is None else _spelled(self.sets, class_names)
            found["is_ood"] = self.is_ood
            for prefix, values in {"prob": probs, "std": deviations}.items():
                for k, name in enumerate(() if values is None else class_names):
                    found[f"{prefix}_{name}"] = np.asarray(values)[:, k]
        found |= {"defer": self.defer, "decision": self.named_decisions(class_names)}
        found |= {"reason": self.reasons} | {
            f"score_{n}": values for n, values in self.scores.items()
        }
        return {name: values for name, values in found.items() if values is not None}


@dataclass(frozen=True)
class Rules:
    """A model's thresholds, and the scores that they are for."""

    thresholds: Mapping[str, Any]
    ood_score: str
    error_score: str

    def is_ood(self, scores: Arrays) -> np.ndarray | None:
        watched = {"ood": self.ood_score, "unfamiliar": UNFAMILIARITY}
        limits = self.thresholds
        flags = [scores[score] > limits[key] for key, score in watched.items() if key in limits]
        return np.any(flags, axis=0) if flags else None

    def defer(self, scores: Arrays) -> np.ndarray | None:
        """An unfamiliar input too, since no rate of errors is known for it."""
        if "defer" not in self.thresholds:
            return None
        is_doubtful = scores[self.error_score] > self.thresholds["defer"]
        return is_doubtful if (is_ood := self.is_ood(scores)) is None else is_doubtful | is_ood

    def answers(
        self,
        outputs: Arrays,
        errors: np.ndarray,
        is_stray: np.ndarray | None,
        by: np.ndarray | None,
    ) -> Answers:
        """A bad input gets no numbers, and every flag, so that it is never taken for a sure one."""
        limits, scores, sets, interval = self.thresholds, _scores_in(outputs), None, None
        is_bad, decisions = errors != "", None
        bounds = limits.get("floor", -np.inf), limits.get("ceiling", np.inf)
        is_odd = is_bad if is_stray is None else is_bad | is_stray
        flags = self.is_ood(scores), self.defer(scores)
        is_ood, defer = (None if flag is None else flag | is_odd for flag in flags)
        outputs = {
            name: array
            if name == "levels" or not is_bad.any()
            else np.where(is_bad, np.nan, array.T).T
            for name, array in outputs.items()
        }
        if "lac" in limits:
            doubts = lac_scores(np.exp(outputs["log_probs"]))
            limit = limits_by_row(limits["lac"], limits.get("within"), by)
            sets = sets_of(doubts, limit, limits.get("empty_sets", True)) | is_bad[:, None]
        if "reach" in limits:
            band = Band.of(outputs, outputs["score_spread"], limits["alpha"])
            interval = band.grown(limits_by_row(limits["reach"], limits.get("within"), by), *bounds)
        if "costs" in limits:
            decisions = decided(np.exp(outputs["log_probs"]), limits["costs"])
        return Answers(outputs, errors, sets, interval, is_ood, defer, decisions, bounds)


def likeliest(probs: np.ndarray, among: np.ndarray) -> np.ndarray:
    """None for a bad input."""
    chosen, is_bad = among[probs.argmax(axis=1)], np.isnan(probs[:, 0])
    return np.where(is_bad, np.array(None), chosen.astype(object)) if is_bad.any() else chosen


def _scores_in(outputs: Arrays) -> dict[str, np.ndarray]:
    return {
        n.removeprefix("score_"): array for n, array in outputs.items() if n.startswith("score_")
    }


def _spelled(sets: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Quoted where they must be, so that csv.reader with the delimiter | reads a set back."""
    members = [
        '"{}"'.format(name.replace('"', '""')) if "|" in name or name[:1] == '"' else name
        for name in class_names
    ]
    rows = np.ascontiguousarray(sets).view(f"V{sets.shape[1]}")[:, 0].tolist()  # as bytes
    texts = {row: "|".join(compress(members, row)) for row in set(rows)}
    return np.array([texts[row] for row in rows], object)
