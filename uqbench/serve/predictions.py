"""What a model's `predict` returns. The names without an underscore are public."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbench.core.labels import class_labels
from uqbench.runtime.given import Inputs, table_of
from uqbench.runtime.rules import Answers, likeliest
from uqbench.serve.opened import OpenedRun

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseResult:
    """For N inputs. A bad row that was marked has NaN for its numbers, and every flag set."""

    inputs: np.ndarray  # [N] each input's row number, file name or index
    scores: dict[str, np.ndarray]  # each [N]; larger is more uncertain
    is_ood: np.ndarray | None  # [N] bool
    reasons: np.ndarray  # [N] why an input is flagged or deferred, or ""
    errors: np.ndarray | None  # [N] why a row is bad, or ""; None unless bad rows are marked
    _answers: Answers
    _kept: dict[str, np.ndarray]
    _index: Any

    def to_frame(self) -> "pd.DataFrame":
        """One row per input, with the columns of `uqbench predict` and a DataFrame's own index."""
        import pandas as pd

        return pd.DataFrame(self._table(), index=self._index)

    def _table(self) -> dict[str, np.ndarray]:
        columns = self._answers.columns(getattr(self, "class_names", ()))
        return table_of(self.inputs, self._kept, columns, self.errors)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(BaseResult):
    """The C columns are in the order of `class_names`."""

    class_names: tuple[str, ...]
    log_probs: np.ndarray  # [N, C]
    probs_std: np.ndarray | None  # [N, C], where the method has a distribution over probabilities
    conformal_sets: np.ndarray | None  # [N, C] bool; None if the run had no cal split
    defer: np.ndarray | None  # [N] bool; None without metrics.max_error
    decisions: np.ndarray | None  # [N] a class's name, or "review"; None without metrics.costs
    _class_labels: np.ndarray

    @property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @property
    def classes(self) -> np.ndarray:
        """[N] the name of each input's likeliest class."""
        return likeliest(self.log_probs, np.array(self.class_names, object))

    @property
    def labels(self) -> np.ndarray:
        """[N] the same, as numbers or booleans where the training labels were."""
        return likeliest(self.log_probs, self._class_labels)


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetResult(BaseResult):
    """In the target's own units."""

    mean: np.ndarray  # [N]
    median: np.ndarray
    low: np.ndarray  # [N] of the conformal interval, or without a cal split the method's own
    high: np.ndarray


def predicted(run: OpenedRun, read: Inputs, keep: Sequence[str] = (), marks: bool = False) -> Any:
    """A `Result`, or a `TargetResult`."""
    kept = {name: read.column(name) for name in keep}
    answers = run.answers(read, marks)
    shared: dict[str, Any] = {
        "inputs": np.asarray(read.names),
        "scores": answers.scores,
        "is_ood": answers.is_ood,
        "reasons": answers.reasons,
        "errors": answers.errors if marks else None,
        "_answers": answers,
        "_kept": kept,
        "_index": read.index,
    }
    if answers.interval:
        low, high = answers.interval
        return TargetResult(
            mean=answers.outputs["mean"], median=answers.median, low=low, high=high, **shared
        )
    return Result(
        class_names=(names := run.model.task.class_names),
        log_probs=answers.outputs["log_probs"],
        probs_std=answers.outputs.get("probs_std"),
        conformal_sets=answers.sets,
        defer=answers.defer,
        decisions=answers.named_decisions(names),
        _class_labels=class_labels(names, run.profile.get("label_is_text", False)),
        **shared,
    )
