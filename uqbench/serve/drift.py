"""New inputs against the training data: by column, by the model's scores, and by their labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbench.core.histograms import Histogram, Variable
from uqbench.data.readers.labels import labels_of
from uqbench.data.readers.variables import variables, with_margin_for_rare_keys
from uqbench.metrics.drift import Change, compare
from uqbench.runtime.columns import UNKNOWN
from uqbench.runtime.rules import UNFAMILIARITY, Answers
from uqbench.serve.estimates import MOST_UNFAMILIAR, Estimator
from uqbench.serve.opened import OpenedRun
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
    estimated: dict[str, float]  # the accuracy or RMSE to expect, unless `notes` say why not
    notes: list[str]
    _changes: list[Change]
    _before: dict[str, float]  # the same metrics on the split that the run was scored on

    @property
    def moved(self) -> list[str]:
        """The names of all that differ, from the largest effect on."""
        return [change.name for change in self._changes if change.moved]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._changes)


def drift_of(run: OpenedRun, source: Any) -> Drift:
    _require_whole(run)
    of_inputs, before = run.histograms, dict[str | int, Histogram]()
    if not (of_inputs or run.held_out.keys() - {"test"}):
        raise UserError(f"{_NO_PROFILE} It has no val or cal split to compare scores with either.")
    # Scores are compared with rows like the training data, and outcomes with what the run reported.
    if like_training := run.held_out.get("cal") or run.held_out.get("val"):
        found = _about_outputs(run, run.stored_answers(like_training))
        before |= {name: Histogram.of(variable) for name, variable in found.items()}
    if tested := run.held_out.get(run.record.evaluate):
        found = _about_labels(run, run.stored_answers(tested), tested.labels.astype(float))
        before |= {name: Histogram.of(variable) for name, variable in found.items()}
    # By place, since a column may have any name.
    before |= dict(enumerate(map(with_margin_for_rare_keys, of_inputs)))
    now, size = {key: histogram.emptied() for key, histogram in before.items()}, 0
    estimator, is_rounded = _estimator(run), run.record.format <= 2
    training_rows = 0  # the model is too sure of those, and too often right
    for read in run.reader.parts(source):
        labels = labels_of(source, read, run.label_column, run.model.task, run.reader.layout)
        answers, is_fresh = run.answers(read), ~run.are_training_rows(read)
        training_rows += int((~is_fresh).sum())
        if estimator:
            estimator.add(answers, is_fresh)
        parts: dict[Any, Variable] = {
            key: variable._replace(values=variable.values[is_fresh])
            for key, variable in _about_outputs(run, answers).items()
        }
        if labels is not None:
            parts |= _about_labels(run, answers, np.where(is_fresh, labels, np.nan))
        parts |= dict(enumerate(variables(read.values, read.raw, run.reader, is_rounded)))
        for key, variable in parts.items():
            now[key] = now[key].plus(variable.values) if key in now else Histogram.of(variable)
        size += len(read.values)
    pairs = {
        key: (earlier, now[key])
        for key, earlier in before.items()
        if earlier.size and now[key].size
    }
    if run.record.out_of_fold:
        pairs = {key: pair for key, pair in pairs.items() if not _follows_from_folds(key, *pair)}
    changes = compare(list(pairs.values()), run.profile.get("group_size", 1))
    notes, estimated = [] if of_inputs else [_NO_PROFILE], {}
    if training_rows == size:
        notes.append("These are training rows, so only their columns are compared.")
        estimator = None
    elif training_rows:
        notes.append(
            f"{training_rows:,} of these {size:,} inputs are training rows. The model's scores "
            "and errors are judged on the others."
        )
    if estimator and estimator.unfamiliar_share <= MOST_UNFAMILIAR:
        estimated = estimator.estimate()
    elif estimator and not _metrics(now):
        notes.append(
            f"{estimator.unfamiliar_share:.0%} of the inputs are unfamiliar, so the model's errors "
            "on them cannot be estimated. Label some of them."
        )
    return Drift(size, _metrics(now), estimated, notes, changes, _metrics(before))


def _require_whole(run: OpenedRun) -> None:
    """Without one of its files, a run would skip some tests and still find no drift."""
    damaged = list(map(str, run.damaged))
    if damaged:
        raise UserError(
            f"{damaged[0]} is missing or damaged, so drift cannot be judged. Copy the run again, "
            "or repeat it."
        )


def _estimator(run: OpenedRun) -> Estimator | None:
    """From the examples that shaped no weight. Rows out of fold may fill both splits."""
    names = [name for name in run.held_out if name != "val"] or list(run.held_out)
    names = names[:1] if set(names) <= set(run.record.out_of_fold) else names
    splits = [run.held_out[name] for name in names]
    return Estimator([(split, run.stored_answers(split)) for split in splits]) if splits else None


def _follows_from_folds(key: str | int, before: Histogram, now: Histogram) -> bool:
    """A model of all rows does better than its folds' models, and has other scores than they."""
    if key in ("accuracy", "coverage"):
        return now.counts[0] / now.size >= before.counts[0] / before.size
    if key in ("mae", f"score {UNFAMILIARITY}"):
        return now.mean <= before.mean
    return str(key).startswith("score ")


def _about_outputs(run: OpenedRun, answers: Answers) -> dict[str, Variable]:
    """Rounded, since equal inputs must count as equal in whichever batch they came."""
    found, task = {}, run.model.task
    stored = next(iter(run.held_out.values())).scores
    for name in filter(stored.__contains__, [*run.declared, UNFAMILIARITY]):
        digits, powers = np.frexp(np.nan_to_num(answers.scores[name]))
        found[f"score {name}"] = Variable(f"the score {name}", np.ldexp(digits.round(3), powers))
    if task.target:
        step = task.target.deviation / 1000
        means = (answers.outputs["mean"] / step).round() * step
        return found | {"predicted": Variable("the predicted mean", means)}
    predicted = answers.outputs["log_probs"].argmax(axis=1)
    return found | {"predicted": Variable("the predicted class", predicted, list(task.class_names))}


def _about_labels(run: OpenedRun, answers: Answers, labels: np.ndarray) -> dict[str, Variable]:
    rows = np.flatnonzero(~np.isnan(labels))
    if answers.interval:
        is_covered = (answers.interval[0] <= labels) & (labels <= answers.interval[1])
        return {
            "label": Variable("the target", labels[rows]),
            "mae": Variable("the error", abs(labels - answers.outputs["mean"])[rows]),
            "coverage": _outcome("the interval", "right", "wrong", is_covered[rows]),
        }
    names = [*run.model.task.class_names, "a new class"]
    truth = np.where(labels[rows] == UNKNOWN, len(names) - 1, labels[rows]).astype(int)
    is_right = answers.outputs["log_probs"][rows].argmax(axis=1) == truth
    found = {
        "label": Variable("the label", truth, names),
        "accuracy": _outcome("the answer", "right", "wrong", is_right),
    }
    if answers.sets is not None:
        is_covered = np.pad(answers.sets, ((0, 0), (0, 1)))[rows, truth]
        found["coverage"] = _outcome("the conformal set", "right", "wrong", is_covered)
    if answers.defer is not None:
        is_wrong = ~is_right[~answers.defer[rows]]
        found["kept_error"] = _outcome("the kept answer", "wrong", "right", is_wrong)
    return found


def _outcome(name: str, yes: str, no: str, holds: np.ndarray) -> Variable:
    return Variable(name, (~holds).astype(int), [yes, no])


def _metrics(histograms: dict[str | int, Histogram]) -> dict[str, float]:
    return {
        name: histogram.counts[0] / histogram.size if histogram.keys else histogram.mean
        for name in _METRICS
        if (histogram := histograms.get(name)) and histogram.size
    }
