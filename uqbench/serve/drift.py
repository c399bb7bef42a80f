"""Compare new inputs with the training data: by column, by the model's scores, and by label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from uqbench.core.histograms import Histogram, Variable
from uqbench.data.readers.labels import read_labels
from uqbench.data.readers.variables import variables
from uqbench.metrics.two_sample import Change, compare
from uqbench.runtime.columns import UNKNOWN
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.rules import Answers
from uqbench.runtime.thresholds import NOVELTY, UNFAMILIARITY
from uqbench.serve.model import Model
from uqbench.serve.performance_estimate import MAX_UNFAMILIAR_SHARE, PerformanceEstimator
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

if TYPE_CHECKING:
    import pandas as pd

# An input's variable goes by its index, since a column may have any name. The others are "label",
# "predicted", "score NAME" for each score, and the `_METRICS`.
Key = int | str

_METRICS = ("accuracy", "mae", "coverage", "kept_error")
_NO_PROFILE = Notice(
    "no_profile",
    "This run stored no summary of its training inputs, so its columns cannot be compared. Run its "
    "command again with force=true.",
)


@dataclass(frozen=True)
class Drift:
    """How new inputs differ from the training data. docs/api.md lists the public members."""

    size: int  # the number of new inputs
    metrics: dict[str, float]  # on those that have labels
    estimated: dict[str, float]  # the accuracy or RMSE to expect, unless `notes` say why not
    notices: list[Notice]
    changes: list[Change]  # one for each variable that was tested
    metrics_before: dict[str, float]  # on the split that the run was scored on

    @property
    def moved(self) -> list[str]:
        """The names of the columns, scores and outcomes that differ, from the largest effect on."""
        return [change.name for change in self.changes if change.moved]

    @property
    def notes(self) -> list[str]:
        """Sentences on what could not be compared or estimated, and why."""
        return list(map(str, self.notices))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each variable that was tested, with its clearest change.

        Example:
            model.drift("this_week.csv").to_frame().query("moved")
        """
        import pandas as pd

        return pd.DataFrame(self.changes)


def detect_drift(model: Model, new_inputs: object) -> Drift:
    """Count the new inputs' variables part by part, and test each against its earlier counts."""
    _require_reference(model)
    before = _reference_histograms(model)
    now = {key: histogram.emptied() for key, histogram in before.items()}
    performance = _fit_performance(model)
    n_rows = n_training_rows = 0
    for inputs in model.reader.parts(new_inputs):
        labels = read_labels(
            new_inputs, inputs, model.label_column, model.task, model.reader.layout
        )
        answers = model.answers(inputs)
        is_fresh = ~model.are_training_rows(inputs)
        for key, variable in _variables(model, inputs, answers, labels, is_fresh).items():
            now[key] = now[key].plus(variable.values) if key in now else Histogram.of(variable)
        if performance:
            performance.add(answers, is_fresh)
        n_rows += len(is_fresh)
        n_training_rows += int((~is_fresh).sum())

    pairs = []
    for key, earlier in before.items():
        if not earlier.size or not now[key].size:
            continue
        if model.record.out_of_fold and _is_explained_by_folds(key, earlier, now[key]):
            continue
        pairs.append((earlier, now[key]))
    changes = compare(pairs, model.profile.group_size)

    notices = []
    if not model.profile.histograms:
        notices.append(_NO_PROFILE)
    if n_training_rows:
        notices.append(_about_training_rows(n_training_rows, n_rows))
    metrics = _metrics(now)
    estimated = {}
    if performance and n_training_rows < n_rows:
        if performance.unfamiliar_share <= MAX_UNFAMILIAR_SHARE:
            estimated = performance.estimate()
        elif not metrics:
            text = (
                "{share:.0%} of the inputs are unfamiliar, so the model's errors on them cannot be "
                "estimated. Label some of them."
            )
            notices.append(Notice("too_unfamiliar", text, share=performance.unfamiliar_share))
    return Drift(n_rows, metrics, estimated, notices, changes, _metrics(before))


def _require_reference(model: Model) -> None:
    """Refuse a model that would have to skip some tests, and might then find no drift."""
    if model.damaged_files:
        raise UserError(
            f"{model.damaged_files[0]} is missing or damaged, so drift cannot be judged. Copy the "
            "run again, or repeat it."
        )
    if not model.profile.histograms and not model.held_out.keys() & {"val", "cal"}:
        raise UserError(f"{_NO_PROFILE} It has no val or cal split to compare scores with either.")


def _reference_histograms(model: Model) -> dict[Key, Histogram]:
    """Return the counts that new inputs are compared with.

    Scores come from held-out rows that are like the training data, outcomes from the split that
    the run reported on, and the inputs' own variables from the training rows.
    """
    held_out = model.held_out
    reference: dict[str, Variable] = {}
    if like_training := held_out.get("cal") or held_out.get("val"):
        reference |= _output_variables(model, model.answers_for_split(like_training))
    if evaluated := held_out.get(model.record.evaluate):
        answers = model.answers_for_split(evaluated)
        reference |= _outcome_variables(model, answers, evaluated.labels.astype(float))
    histograms: dict[Key, Histogram] = {
        name: Histogram.of(variable) for name, variable in reference.items()
    }
    for index, histogram in enumerate(model.profile.histograms):
        histograms[index] = histogram.with_margin_for_rare_keys()
    return histograms


def _variables(
    model: Model, inputs: Inputs, answers: Answers, labels: np.ndarray | None, is_fresh: np.ndarray
) -> dict[Key, Variable]:
    """Return all variables of some new inputs.

    A model is too sure of its training rows and too often right on them, so only the rows of the
    mask `is_fresh` count for its scores and outcomes.
    """
    by_key: dict[Key, Variable] = {}
    for name, variable in _output_variables(model, answers).items():
        by_key[name] = variable._replace(values=variable.values[is_fresh])
    if labels is not None:
        fresh_labels = np.where(is_fresh, labels, np.nan)
        by_key.update(_outcome_variables(model, answers, fresh_labels).items())
    columns = variables(inputs.values, inputs.raw, model.reader, model.has_rounded_profile)
    by_key.update(enumerate(columns))
    return by_key


def _output_variables(model: Model, answers: Answers) -> dict[str, Variable]:
    """Return the scores and the prediction, rounded so that no batch size can change them."""
    by_name = {}
    stored_scores = next(iter(model.held_out.values())).scores
    for name in (*model.declared, UNFAMILIARITY):
        if name in stored_scores:
            # Scores have any scale, so this keeps about three significant digits.
            mantissas, exponents = np.frexp(np.nan_to_num(answers.scores[name]))
            rounded = np.ldexp(mantissas.round(3), exponents)
            by_name[f"score {name}"] = Variable(f"the score {name}", rounded)
    if model.task.target:
        step = model.task.target.deviation / 1000
        means = (answers.outputs["mean"] / step).round() * step
        by_name["predicted"] = Variable("the predicted mean", means)
    else:
        classes = answers.outputs["log_probs"].argmax(axis=1)
        by_name["predicted"] = Variable("the predicted class", classes, list(model.class_names))
    return by_name


def _outcome_variables(model: Model, answers: Answers, labels: np.ndarray) -> dict[str, Variable]:
    """Return the label, and how the answers did, for the rows whose label is not NaN."""
    rows = np.flatnonzero(~np.isnan(labels))
    if answers.interval:
        low, high = answers.interval
        is_covered = (low <= labels) & (labels <= high)
        return {
            "label": Variable("the target", labels[rows]),
            "mae": Variable("the error", abs(labels - answers.outputs["mean"])[rows]),
            "coverage": _binary_variable("the interval", is_covered[rows], "right", "wrong"),
        }

    names = [*model.class_names, "a new class"]
    classes = np.where(labels[rows] == UNKNOWN, len(names) - 1, labels[rows]).astype(int)
    is_right = answers.outputs["log_probs"][rows].argmax(axis=1) == classes
    by_name = {
        "label": Variable("the label", classes, names),
        "accuracy": _binary_variable("the answer", is_right, "right", "wrong"),
    }
    if answers.sets is not None:
        sets = np.pad(answers.sets, ((0, 0), (0, 1)))  # no set holds a new class
        is_covered = sets[rows, classes]
        by_name["coverage"] = _binary_variable("the conformal set", is_covered, "right", "wrong")
    if answers.defer is not None:
        is_wrong = ~is_right[~answers.defer[rows]]
        by_name["kept_error"] = _binary_variable("the kept answer", is_wrong, "wrong", "right")
    return by_name


def _binary_variable(name: str, is_true: np.ndarray, if_true: str, if_false: str) -> Variable:
    """Return a variable with two keys, of which the first is the true one."""
    return Variable(name, (~is_true).astype(int), [if_true, if_false])


def _share(binary: Histogram) -> float:
    """Return the share of rows in which a `_binary_variable` is true."""
    return binary.counts[0] / binary.size


def _metrics(histograms: Mapping[Key, Histogram]) -> dict[str, float]:
    """Return the metrics that the histograms of outcomes hold."""
    metrics = {}
    for name in _METRICS:
        histogram = histograms.get(name)
        if histogram and histogram.size:
            metrics[name] = _share(histogram) if histogram.keys else histogram.mean
    return metrics


def _fit_performance(model: Model) -> PerformanceEstimator | None:
    """Learn the model's errors from cal and test, or from val if it has neither."""
    held_out = model.held_out
    names = [name for name in held_out if name != "val"] or list(held_out)
    if not names:
        return None
    if set(names) <= set(model.record.out_of_fold):  # then they are all the same rows
        names = names[:1]
    splits = [held_out[name] for name in names]
    return PerformanceEstimator([(split, model.answers_for_split(split)) for split in splits])


def _is_explained_by_folds(key: Key, before: Histogram, now: Histogram) -> bool:
    """Return whether a change is to be expected where the reference was predicted out of fold.

    A model of all rows does better than the models of its folds, and has other scores than they.
    """
    if key in ("accuracy", "coverage"):
        return _share(now) >= _share(before)
    if key in ("mae", f"score {UNFAMILIARITY}", f"score {NOVELTY}"):
        return now.mean <= before.mean
    return isinstance(key, str) and key.startswith("score ")


def _about_training_rows(n_training_rows: int, n_rows: int) -> Notice:
    if n_training_rows == n_rows:
        text = "These are training rows, so only their columns are compared."
    else:
        text = (
            "{count:,} of these {n_rows:,} inputs are training rows. The model's scores and errors "
            "are judged on the others."
        )
    return Notice("training_rows", text, count=n_training_rows, n_rows=n_rows)
