"""What a model's `predict` returns. The names without an underscore are public."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbench.api.opened import OpenedRun
from uqbench.metrics.conformal import lac_scores, sets_of
from uqbench.metrics.outputs import Outputs, SplitForecasts
from uqbench.metrics.regression import conformal_interval, raw_interval

if TYPE_CHECKING:
    import pandas as pd

_WHOLE, _FRACTION = re.compile(r"0|-?[1-9]\d{0,17}"), re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseResult:
    """For N inputs. A bad row that was marked has NaN for its numbers, and every flag set."""

    inputs: np.ndarray  # [N] each input's row number, file name or index
    scores: dict[str, np.ndarray]  # each [N]; larger is more uncertain
    is_ood: np.ndarray | None  # [N] bool; None if the run had no cal split
    errors: np.ndarray | None  # [N] why a row is bad, or ""; None unless bad rows are marked
    _kept: dict[str, np.ndarray]
    _index: Any

    def to_frame(self) -> "pd.DataFrame":
        """One row per input, with the columns of `uqbench predict` and a DataFrame's own index."""
        import pandas as pd

        own = self._columns() | {f"score_{name}": values for name, values in self.scores.items()}
        own |= {} if self.errors is None else {"error": self.errors}
        kept = {
            f"input_{name}" if name in ("input", *own) else name: values
            for name, values in self._kept.items()
        }
        return pd.DataFrame({"input": self.inputs, **kept, **own}, index=self._index)

    def _columns(self) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(BaseResult):
    """The C columns are in the order of `class_names`."""

    class_names: tuple[str, ...]
    log_probs: np.ndarray  # [N, C]
    probs_std: np.ndarray | None  # [N, C], where the method has a distribution over probabilities
    conformal_sets: np.ndarray | None  # [N, C] bool; None if the run had no cal split
    defer: np.ndarray | None  # [N] bool; None without metrics.max_error
    _class_labels: np.ndarray

    @property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @property
    def classes(self) -> np.ndarray:
        """[N] the name of each input's likeliest class."""
        return self._likeliest(np.array(self.class_names, object))

    @property
    def labels(self) -> np.ndarray:
        """[N] the same, as numbers or booleans where the training labels were."""
        return self._likeliest(self._class_labels)

    def _likeliest(self, among: np.ndarray) -> np.ndarray:
        chosen, is_bad = among[self.log_probs.argmax(axis=1)], np.isnan(self.log_probs[:, 0])
        return np.where(is_bad, np.array(None), chosen.astype(object)) if is_bad.any() else chosen

    def _columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"class": self.classes}
        if self.conformal_sets is not None:
            names = np.array(list(map(set_member, self.class_names)), object)
            columns["conformal_set"] = ["|".join(names[row]) for row in self.conformal_sets]
            columns["is_ood"] = self.is_ood
        for prefix, values in {"prob": self.probs, "std": self.probs_std}.items():
            if values is not None:
                columns |= {f"{prefix}_{n}": values[:, k] for k, n in enumerate(self.class_names)}
        return columns | ({} if self.defer is None else {"defer": self.defer})


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetResult(BaseResult):
    """In the target's own units."""

    mean: np.ndarray  # [N]
    low: np.ndarray  # [N] of the conformal interval, or without a cal split the method's own
    high: np.ndarray

    def _columns(self) -> dict[str, Any]:
        flags = {} if self.is_ood is None else {"is_ood": self.is_ood}
        return {"mean": self.mean, "low": self.low, "high": self.high, **flags}


def result_of(run: OpenedRun, outputs: Outputs, is_bad: np.ndarray, **shared: Any) -> Any:
    """A `Result`, or a `TargetResult`."""

    def blanked(values: np.ndarray) -> np.ndarray:
        return np.where(is_bad.reshape(-1, *[1] * (values.ndim - 1)), np.nan, values)

    def flags(name: str, score: str) -> np.ndarray | None:
        return (outputs.scores[score] > limits[name]) | is_bad if name in limits else None

    limits, names, sets = run.thresholds, run.model.task.class_names, None
    shared["scores"] = {name: blanked(values) for name, values in outputs.scores.items()}
    shared["is_ood"] = flags("ood", run.declared.ood_score)
    if isinstance(outputs, SplitForecasts):
        alpha, reach = limits["alpha"], limits.get("reach")
        ends = (
            raw_interval(outputs, alpha)
            if reach is None
            else conformal_interval(outputs, alpha, reach)
        )
        mean, low, high = map(blanked, (outputs.mean, *ends))
        return TargetResult(mean=mean, low=low, high=high, **shared)
    if "lac" in limits:
        sets = sets_of(lac_scores(outputs.probs), limits["lac"], limits.get("empty_sets", True))
        sets |= is_bad[:, None]
    return Result(
        class_names=names,
        log_probs=blanked(outputs.log_probs),
        probs_std=None if outputs.probs_std is None else blanked(outputs.probs_std),
        conformal_sets=sets,
        defer=flags("defer", run.declared.error_score),
        _class_labels=class_labels(names, run.profile.get("label_is_text", False)),
        **shared,
    )


def class_labels(names: tuple[str, ...], is_text: bool) -> np.ndarray:
    """In the type that pandas would read them as, unless they were given as text."""
    if not is_text and {name.lower() for name in names} == {"true", "false"}:
        return np.array([name.lower() == "true" for name in names])
    for pattern, kind in () if is_text else ((_WHOLE, int), (_FRACTION, float)):
        if all(map(pattern.fullmatch, names)):
            return np.array(list(map(kind, names)))
    return np.array(names, object)


def set_member(name: str) -> str:
    """Quoted where it must be, so that csv.reader with the delimiter | reads a set back."""
    return '"{}"'.format(name.replace('"', '""')) if "|" in name or name[:1] == '"' else name
