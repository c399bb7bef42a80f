"""What to check in a run's labelled data: labels that may be wrong, copies and outliers."""

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from uqbench.core.labelled import LabelledRows
from uqbench.maths.near_copies import copy_groups
from uqbench.maths.neighbours import neighbour_graph
from uqbench.metrics import label_errors
from uqbench.metrics.outputs import (
    ClassificationOutputs,
    Outputs,
    concatenate_outputs,
    stored_arrays,
)
from uqbench.results.result import Result
from uqbench.runtime.thresholds import UNFAMILIARITY
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

if TYPE_CHECKING:
    from uqbench.serve.model import Model

COLUMNS = ("input", "label", "suggested", "suspicion", "problem", "like")
_N_NEIGHBOURS = 5
_OUTLIER_FENCE = 1.5  # interquartile ranges above the upper quartile
_MIN_UNFAMILIARITY = 0.1
_MAX_CHANCE_OF_A_TWIN = 1e-3


@dataclass(frozen=True)
class Review:
    """All labelled examples of a run, from the most suspicious label on."""

    columns: dict[str, np.ndarray]  # `COLUMNS`; the problem is empty where none was found
    has_conflict: np.ndarray  # [N] whether a copy of the example has another label
    n_checked: int  # how many have a prediction that did not learn from them
    estimated_wrong: label_errors.Estimate  # of those
    warnings: list[Notice]

    def listed(self, all_rows: bool = False) -> dict[str, np.ndarray]:
        """Return the columns for the examples that have a problem, or for all."""
        rows = slice(None) if all_rows else self.columns["problem"] != ""
        return {name: column[rows] for name, column in self.columns.items()}

    def count(self, problem: str) -> int:
        return int((self.columns["problem"] == problem).sum())


def unseen_predictions(result: Result) -> dict[str, Outputs]:
    """Return the predictions of examples that were not learned from, by those examples' split."""
    record = result.record
    # `calibrate` has put other rows in the place of val and cal.
    names = ("test",) if record.calibrated_on else ("val", "cal", "test")
    return {
        "train" if name in record.out_of_fold else name: result.predictions[name]
        for name in names
        if name in result.predictions
    }


def review_labels(model: "Model") -> Review:
    """Judge each label by the run's stored predictions, and compare the examples themselves."""
    by_split = unseen_predictions(model.result)
    if not by_split:
        raise UserError(
            "This run has no predictions of its own labelled examples, by which their labels are "
            "judged. Review the whole folder that uqbench choose wrote."
        )
    outputs = reduce(concatenate_outputs, by_split.values())
    labelled = model.labelled or _without_points(by_split)
    checked = _rows_in(labelled, by_split)
    estimated_wrong = label_errors.estimate_wrong_labels(*by_split.values())
    outputs = _with_neighbours(outputs, labelled, checked)

    def for_all_rows(values: np.ndarray, if_unchecked: object) -> np.ndarray:
        filled = np.full(len(labelled), if_unchecked, object if if_unchecked is None else None)
        filled[checked] = values
        return filled

    suspicion = for_all_rows(label_errors.suspicion(outputs), np.nan)
    surprise = for_all_rows(label_errors.surprise(outputs), np.nan)
    like = _copy_of_each(labelled) if model.labelled else np.full(len(labelled), -1)
    has_copy = like >= 0
    has_conflict = has_copy & (labelled.labels[like] != labelled.labels)
    problems = {  # an example that has several gets the first
        "copy": has_conflict,
        "outlier": for_all_rows(_is_outlier(outputs), False),
        "label": for_all_rows(label_errors.is_in_doubt(outputs), False),
    }
    columns = {
        "input": labelled.names,
        "label": model.as_labels(labelled.labels),
        "suggested": for_all_rows(model.suggestions(stored_arrays(outputs)), None),
        "suspicion": suspicion,
        "problem": np.select([*problems.values(), has_copy], [*problems, "copy"], ""),
        "like": np.where(has_copy, labelled.names[like].astype(object), np.array(None)),
    }
    order = np.lexsort((-surprise, -suspicion))
    return Review(
        columns={name: column[order] for name, column in columns.items()},
        has_conflict=has_conflict[order],
        n_checked=len(checked),
        estimated_wrong=estimated_wrong,
        warnings=_warnings(model, len(checked), len(labelled)),
    )


def _without_points(by_split: dict[str, Outputs]) -> LabelledRows:
    """Return what the predictions alone tell of their examples."""
    outputs = reduce(concatenate_outputs, by_split.values())
    return LabelledRows(
        points=np.empty((len(outputs), 0), np.float16),
        is_embedding=False,
        names=outputs.ids if outputs.files is None else outputs.files,
        labels=outputs.labels,
        splits=np.repeat(list(by_split), list(map(len, by_split.values()))),
        ids=outputs.ids,
    )


def _rows_in(labelled: LabelledRows, by_split: dict[str, Outputs]) -> np.ndarray:
    """Return the position of each predicted example among the labelled ones."""
    positions = []
    for name, outputs in by_split.items():
        rows = np.flatnonzero(labelled.splits == name)
        rows = rows[np.argsort(labelled.ids[rows])]
        positions.append(rows[np.searchsorted(labelled.ids[rows], outputs.ids)])
    return np.concatenate(positions)


def _with_neighbours(outputs: Outputs, labelled: LabelledRows, rows: np.ndarray) -> Outputs:
    """Let like images or texts have a say. In a table, near rows need not share a class."""
    has_enough_rows = len(rows) > _N_NEIGHBOURS
    if not (
        labelled.is_embedding and has_enough_rows and isinstance(outputs, ClassificationOutputs)
    ):
        return outputs
    points = labelled.space.place(labelled.points[rows])
    neighbours = neighbour_graph(points, _N_NEIGHBOURS, np.float32).indices
    return label_errors.with_neighbours(outputs, neighbours)


def _copy_of_each(labelled: LabelledRows) -> np.ndarray:
    """Return a copy of each example, with another label if there is one, and else -1.

    The first of several copies that agree counts as the original, so it gets -1 too.
    """
    groups, labels = (
        copy_groups(labelled.space.place(labelled.points), labelled.is_embedding),
        labelled.labels,
    )
    rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
    if not labelled.is_embedding:
        rows = rows[_chance_of_a_twin(labelled.points, rows) < _MAX_CHANCE_OF_A_TWIN]
    rows = rows[np.lexsort((labelled.ids[rows], groups[rows]))]

    like = np.full(len(labelled), -1)
    for members in np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1):
        if len(members) < 2:
            continue
        like[members[1:]] = members[0]
        differs = labels[members] != labels[members[0]]
        if differs.any():
            like[members[~differs]] = members[differs][0]
    return like


def _chance_of_a_twin(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return how many other rows would equal each of these, if the columns were independent."""
    expected = np.full(len(rows), len(points) - 1.0)
    for column in points.T:
        values, counts = np.unique(column, return_counts=True)
        expected *= (counts[np.searchsorted(values, column[rows])] - 1) / (len(points) - 1)
        if expected.max(initial=0) < _MAX_CHANCE_OF_A_TWIN:
            break
    return expected


def _is_outlier(outputs: Outputs) -> np.ndarray:
    """Return whether each example is beyond Tukey's fence, in the log of its unfamiliarity."""
    if UNFAMILIARITY not in outputs.scores:
        return np.zeros(len(outputs), bool)
    scores = np.log(outputs.scores[UNFAMILIARITY].clip(min=_MIN_UNFAMILIARITY))
    low, high = np.quantile(scores, [0.25, 0.75])
    return scores > max(high + _OUTLIER_FENCE * (high - low), 0)  # which is the data's edge


def _warnings(model: "Model", n_checked: int, n_labelled: int) -> list[Notice]:
    warnings = []
    if not model.record.out_of_fold:
        text = (
            "This run has no predictions out of fold, so only the labels of its {count:counted "
            "held-out example} are checked. To check all, review a run of uqbench choose."
        )
        warnings.append(Notice("only_held_out_rows", text, count=n_checked))
    elif n_checked < n_labelled:
        text = (
            "The labels of {count:counted example} are not checked, since no fold predicts the "
            "earliest rows in time. To check all, choose with dataset.time=null."
        )
        warnings.append(Notice("unchecked_rows", text, count=n_labelled - n_checked))
    if model.labelled is None:
        text = (
            "This run does not keep its examples, as a new one of uqbench choose does. So no "
            "copies are sought, and the rows of a table are counted from 0."
        )
        warnings.append(Notice("no_examples_kept", text))
    return warnings
