"""New inputs against the training data: by column, by the model's scores, and by their labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbench.api.opened import OpenedRun
from uqbench.api.predictions import TargetResult, result_of
from uqbench.core.tallies import Facet, Tally
from uqbench.data.readers.facets import facets, tallies_in
from uqbench.data.readers.inputs import read_in_parts
from uqbench.data.readers.later_labels import labels_of
from uqbench.metrics.drift import Change, compare
from uqbench.metrics.outputs import Outputs, SplitForecasts
from uqbench.system.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

_METRICS = ("accuracy", "mae", "coverage", "kept_error")
_NO_PROFILE = (
    "This run stored no summary of its training inputs, so its columns cannot be compared. Run its "
    "command again with force=true."
)


@dataclass(frozen=True)
class Drift:
    """What a model's `drift` returns. The names without an underscore are public."""

    size: int  # of the new inputs
    metrics: dict[str, float]  # on those that have labels
    notes: list[str]
    _changes: list[Change]
    _before: dict[str, float]  # the same metrics on the run's held-out examples

    @property
    def moved(self) -> list[str]:
        """The names of all that differ, from the largest effect on."""
        return [change.name for change in self._changes if change.moved]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._changes)


def drift_of(run: OpenedRun, source: Any) -> Drift:
    task, preprocessing = run.model.task, run.model.preprocessing
    held_out, of_inputs = (
        run.held_out.get("cal") or run.held_out.get("val"),
        tallies_in(run.profile),
    )
    if not (of_inputs or held_out):
        raise UserError(f"{_NO_PROFILE} It has no val or cal split to compare scores with either.")
    known = _about_outputs(run, held_out, held_out.labels.astype(float)) if held_out else {}
    before: dict[str | int, Tally] = {name: Tally.of(facet) for name, facet in known.items()}
    before |= dict(enumerate(of_inputs))  # by place, since a column may have any name
    now, size = {key: tally.emptied() for key, tally in before.items()}, 0
    for read in read_in_parts(source, task, preprocessing):
        labels = labels_of(source, read, run.label_column, task, preprocessing.reading)
        inputs = enumerate(facets(read.values, task.modality, preprocessing.reading))
        found: dict[Any, Facet] = _about_outputs(run, run.outputs(read.values), labels)
        for key, facet in (*found.items(), *inputs):
            now[key] = now[key].plus(facet.values) if key in now else Tally.of(facet)
        size += len(read.values)
    tested = [key for key in before if now[key].size and before[key].size]
    changes = compare([before[key] for key in tested], [now[key] for key in tested])
    return Drift(size, _metrics(now), [] if of_inputs else [_NO_PROFILE], changes, _metrics(before))


def _about_outputs(run: OpenedRun, outputs: Outputs, labels: np.ndarray | None) -> dict[str, Facet]:
    found = {
        f"score {name}": Facet(f"the score {name}", np.nan_to_num(outputs.scores[name]))
        for name in run.declared
    }
    shared: dict[str, Any] = dict.fromkeys(("inputs", "errors", "_kept", "_index"))
    result = result_of(run, outputs, np.zeros(len(outputs), bool), **shared)
    if isinstance(outputs, SplitForecasts):
        return found | _about_targets(result, labels)
    names, predicted = list(result.class_names), outputs.log_probs.argmax(axis=1)
    found["predicted"] = Facet("the predicted class", predicted, names)
    if labels is None:
        return found
    rows = np.flatnonzero(~np.isnan(labels))
    truth = labels[rows].astype(int)
    found["label"] = Facet("the label", truth, [*names, "a new class"])
    found["accuracy"] = _outcome("the answer", "right", "wrong", predicted[rows] == truth)
    if result.conformal_sets is not None:
        is_covered = np.pad(result.conformal_sets, ((0, 0), (0, 1)))[rows, truth]
        found["coverage"] = _outcome("the conformal set", "right", "wrong", is_covered)
    if result.defer is not None:
        is_wrong = (predicted[rows] != truth)[~result.defer[rows]]
        found["kept_error"] = _outcome("the kept answer", "wrong", "right", is_wrong)
    return found


def _about_targets(result: TargetResult, targets: np.ndarray | None) -> dict[str, Facet]:
    found = {"predicted": Facet("the predicted mean", result.mean)}
    if targets is None:
        return found
    rows = ~np.isnan(targets)
    is_covered = (result.low <= targets) & (targets <= result.high)
    return found | {
        "label": Facet("the target", targets[rows]),
        "mae": Facet("the error", abs(targets - result.mean)[rows]),
        "coverage": _outcome("the interval", "around the target", "beside it", is_covered[rows]),
    }


def _outcome(name: str, yes: str, no: str, holds: np.ndarray) -> Facet:
    return Facet(name, (~holds).astype(int), [yes, no])


def _metrics(tallies: dict[str | int, Tally]) -> dict[str, float]:
    return {
        name: tally.counts[0] / tally.size if tally.keys else tally.mean
        for name in _METRICS
        if (tally := tallies.get(name)) and tally.size
    }
