"""Apply a model's thresholds to its outputs, which gives its answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from uqbench.runtime.bands import Interval, forecast_median
from uqbench.runtime.thresholds import Thresholds

REVIEW = "review"  # the decision that leaves a case to a person
Arrays = Mapping[str, np.ndarray]


class Answers(NamedTuple):
    """A model's answers for N inputs. Those that its thresholds do not provide for are None."""

    outputs: Arrays  # by their stored names, with NaN for an input that has no answer
    errors: np.ndarray  # [N] why an input has no answer, or an empty text
    sets: np.ndarray | None  # [N, C] bool
    interval: Interval | None
    is_ood: np.ndarray | None  # [N] bool
    defer: np.ndarray | None  # [N] bool
    decisions: np.ndarray | None  # [N] a class's index, or C for a review
    bounds: tuple[float, float]  # the floor and the ceiling of a numeric target
    reasons: np.ndarray | None = None  # [N] why an input is flagged or deferred

    @property
    def median(self) -> np.ndarray:
        return forecast_median(self.outputs).clip(*self.bounds)

    @property
    def scores(self) -> dict[str, np.ndarray]:
        return _scores_by_name(self.outputs)

    def named_decisions(self, class_names: Sequence[str]) -> np.ndarray | None:
        """Return each decision as a class's name or `review`, and None for a bad input."""
        if self.decisions is None:
            return None
        names = np.array([*class_names, REVIEW, None], object)
        return names[np.where(self.errors == "", self.decisions, -1)]

    def columns(self, class_names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the columns of a file of predictions, in their order."""
        if self.interval:
            columns = self._forecast_columns(self.interval)
        else:
            columns = self._class_columns(class_names)
        columns["defer"] = self.defer
        columns["decision"] = self.named_decisions(class_names)
        columns["reason"] = self.reasons
        for name, values in self.scores.items():
            columns[f"score_{name}"] = values
        return {name: values for name, values in columns.items() if values is not None}

    def _forecast_columns(self, interval: Interval) -> dict[str, np.ndarray | None]:
        low, high = interval
        return {
            "mean": self.outputs["mean"],
            "low": low,
            "high": high,
            "is_ood": self.is_ood,
            "median": self.median,
        }

    def _class_columns(self, class_names: Sequence[str]) -> dict[str, np.ndarray | None]:
        probs = np.exp(self.outputs["log_probs"])
        columns = {
            "class": likeliest(probs, np.array(class_names, object)),
            "conformal_set": None if self.sets is None else _sets_as_text(self.sets, class_names),
            "is_ood": self.is_ood,
        }
        for k, name in enumerate(class_names):
            columns[f"prob_{name}"] = probs[:, k]
        if "probs_std" in self.outputs:
            for k, name in enumerate(class_names):
                columns[f"std_{name}"] = self.outputs["probs_std"][:, k]
        return columns


@dataclass(frozen=True)
class Rules:
    """A model's thresholds, with the names of the scores that they apply to."""

    thresholds: Thresholds
    ood_score: str
    error_score: str

    def is_ood(self, scores: Arrays) -> np.ndarray | None:
        """Return whether each input is flagged as out of distribution, or None without a flag."""
        return self.thresholds.ood.predict(scores, self.ood_score)

    def defer(self, scores: Arrays) -> np.ndarray | None:
        """Return whether each input is left to a person, or None if the model never defers.

        An input that is flagged as OOD is deferred too, since no error rate is known for it.
        """
        if self.thresholds.deferral is None:
            return None
        is_uncertain = scores[self.error_score] > self.thresholds.deferral.threshold
        is_ood = self.is_ood(scores)
        return is_uncertain if is_ood is None else is_uncertain | is_ood

    def answers(
        self,
        outputs: Arrays,
        errors: np.ndarray,
        always_flagged: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Answers:
        """Return the answers for N inputs, without their reasons.

        A bad input, which is one with a text in `errors`, gets no numbers and every flag, so that
        it is never taken for a sure one. The inputs of the mask `always_flagged` keep their numbers
        and get every flag. `groups` [N, columns] are those of `metrics.by`.
        """
        thresholds = self.thresholds
        is_bad = errors != ""
        is_forced = is_bad if always_flagged is None else is_bad | always_flagged
        scores = _scores_by_name(outputs)
        is_ood, defer = self.is_ood(scores), self.defer(scores)
        if is_bad.any():
            outputs = _with_nan_rows(outputs, is_bad)

        sets = decisions = None
        if thresholds.sets:
            sets = thresholds.sets.predict(np.exp(outputs["log_probs"]), groups) | is_bad[:, None]
        if thresholds.costs:
            decisions = thresholds.costs.decide(np.exp(outputs["log_probs"]))
        return Answers(
            outputs=outputs,
            errors=errors,
            sets=sets,
            interval=thresholds.predict_interval(outputs, groups),
            is_ood=None if is_ood is None else is_ood | is_forced,
            defer=None if defer is None else defer | is_forced,
            decisions=decisions,
            bounds=(thresholds.floor, thresholds.ceiling),
        )


def likeliest(probs: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each input's likeliest element of `classes` [C], or None where `probs` are NaN."""
    chosen = classes[probs.argmax(axis=1)]
    is_bad = np.isnan(probs[:, 0])
    if is_bad.any():
        return np.where(is_bad, np.array(None), chosen.astype(object))
    return chosen


def _scores_by_name(outputs: Arrays) -> dict[str, np.ndarray]:
    return {
        name.removeprefix("score_"): values
        for name, values in outputs.items()
        if name.startswith("score_")
    }


def _with_nan_rows(outputs: Arrays, is_bad: np.ndarray) -> dict[str, np.ndarray]:
    masked = dict(outputs)
    for name, array in outputs.items():
        if name != "levels":  # the only array without a row for each input
            masked[name] = np.where(is_bad, np.nan, array.T).T
    return masked


def _sets_as_text(sets: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Join each set's names with |, so that csv.reader with that delimiter reads them back."""
    names = [_quoted_for_a_set(name) for name in class_names]
    # As bytes, the masks are hashable, so each distinct set is joined only once.
    masks = np.ascontiguousarray(sets).view(f"V{sets.shape[1]}")[:, 0].tolist()
    texts = {mask: "|".join(compress(names, mask)) for mask in set(masks)}
    return np.array([texts[mask] for mask in masks], object)


def _quoted_for_a_set(name: str) -> str:
    if "|" in name or name.startswith('"'):
        escaped = name.replace('"', '""')
        return f'"{escaped}"'
    return name
