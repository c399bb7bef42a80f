"""A table of labels and of another model's predictions, with or without that model's inputs."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.texts import numeric_part
from uqbench.data.user.table.dataset import Table
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.layout import Layout
from uqbench.runtime.predicted import Predicted
from uqbench.runtime.spelling import numeric_value
from uqbench.runtime.text_embedding import text_records
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

_SEPARATOR = re.compile(r"[\s_.:=(\[]")  # between a prefix and a class, as in prob_cat or p(cat)
_CLOSING = ")]"
_CLEAR_GAIN = 4  # standard errors


@dataclass(frozen=True, kw_only=True)
class Predictions(Table):
    """The data set of a wrapped model, whose predictions follow the table's other inputs."""

    needs_inputs = False
    warns_of_columns = False

    predictions: tuple[str, ...]  # the columns that hold them
    classes: tuple[str, ...] | None = None  # of those columns, where an object has computed them

    @property
    def prediction_columns(self) -> tuple[str, ...]:
        return self.predictions

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        if self.test_files or self.images:
            raise UserError(
                "A wrapped model is measured on one table, with no images or test file."
            )
        sheet = self.open_sheet()
        columns = [sheet.names[sheet.find(name, "holds predictions")] for name in self.predictions]
        data = Table.read(replace(self, drop=(*self.drop, *columns)), data_dir, evaluate)

        target, is_computed = data.task.target, self.classes is not None
        if target is None:
            column_by_class = self._match_columns(columns, data.class_names)
            data = replace(data, class_names=tuple(column_by_class))
            predicted = Predicted(list(column_by_class.values()), None, is_computed)
        elif len(columns) == 1:
            predicted = Predicted(columns, [target.mean, target.deviation], is_computed)
        else:
            raise UserError(f"A number has one column of predictions, not {listed(columns)}.")

        assert data.preprocessing.layout is not None
        layout = replace(data.preprocessing.layout, predicted=predicted)
        splits = {}
        for name, split in data.splits.items():
            if len(split):
                outputs = predicted.read(sheet.take(split.ids), layout.decimal)
            else:
                outputs = np.empty((0, len(predicted.names)))
            if name == "train" and target is None:
                _require_class_order(np.exp(outputs), split.labels, data.class_names)
            if split.votes is not None:  # nobody voted for a class that only the model knows
                n_further = len(data.class_names) - split.votes.shape[1]
                split = replace(split, votes=np.pad(split.votes, ((0, 0), (0, n_further))))
            splits[name] = _with_predictions(split, outputs, layout)
        return replace(
            data,
            splits=splits,
            preprocessing=Preprocessing.for_table(layout),
            n_auxiliary_inputs=layout.width - layout.columns_width,
            ends_with_predictions=True,
            warnings=(),  # they are about training
        )

    def _match_columns(self, columns: list[str], labels: tuple[str, ...]) -> dict[str, str]:
        """Return each class's column, first for the labels and then for classes that no row has.

        Of two classes, one may have no column. Its column's name is then empty, and its probability
        is 1 minus that of the other.
        """
        if len(columns) == 1 and len(labels) == 2:
            column_by_class = dict.fromkeys(labels, "")
            column_by_class[labels[_find_positive_class(columns[0], labels)]] = columns[0]
            return column_by_class
        candidates = [list(self.classes)] if self.classes else _guess_classes(columns)
        for classes in candidates:
            indices = list(map(Spellings.of(classes).find, labels))
            if UNKNOWN in indices or len(set(indices)) < len(indices):
                continue
            matched = {label: columns[index] for label, index in zip(labels, indices, strict=True)}
            absent = {
                name: columns[index] for index, name in enumerate(classes) if index not in indices
            }
            return matched | absent
        if self.classes:
            raise UserError(
                f"The labels are {listed(labels)}, but the model's classes are "
                f"{listed(self.classes)}. Give the labels as the model was fitted to them."
            )
        raise UserError(
            f"The columns {listed(columns)} do not tell which has each of the classes "
            f"{listed(labels)}. Give one for each, named as in prob_{labels[0]}."
        )


def _with_predictions(split: Split, outputs: np.ndarray, layout: Layout) -> Split:
    inputs = np.hstack([numeric_part(split.inputs), outputs], dtype=np.float32)
    if layout.text:
        inputs = text_records(split.inputs["text"], inputs)
    return replace(split, inputs=inputs)


def _guess_classes(columns: list[str]) -> list[list[str]]:
    """Return the classes that the columns may be named after, with ever more of a prefix cut off.

    >>> _guess_classes(["p(cat)", "p(cow)"])
    [['p(cat', 'p(cow'], ['cat', 'cow'], ['at', 'ow']]
    """
    prefix = os.path.commonprefix(columns)  # noqa: RUF071, since these are no paths
    last_word_start = max((match.end() for match in _SEPARATOR.finditer(prefix)), default=0)
    return [
        [name[start:].rstrip(_CLOSING) for name in columns]
        for start in (0, last_word_start, len(prefix))
    ]


def _find_positive_class(column: str, labels: tuple[str, ...]) -> int:
    """Return the index of the class whose probability a single column holds.

    That is the class that its name ends with, or else the greater of 0 and 1, or of no and yes.
    """
    known = Spellings.of(labels)
    word_starts = [0, *(match.end() for match in _SEPARATOR.finditer(column))]
    for start in word_starts:
        index = known.find(column[start:].rstrip(_CLOSING))
        if index != UNKNOWN:
            return index
    values = list(map(numeric_value, labels))
    if 1 in values and set(values) <= {-1, 0, 1}:
        return values.index(1)
    raise UserError(
        f"The column {column} may be the probability of {labels[0]} or of {labels[1]}. Name it "
        f"after its class, as in prob_{labels[1]}."
    )


def _require_class_order(probs: np.ndarray, labels: np.ndarray, names: tuple[str, ...]) -> None:
    """Refuse probabilities [N, C] that fit the labels clearly better in another order of columns.

    The fit is the mean probability of the true class, with every class counting the same.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    weights = 1 / np.bincount(labels)[labels]
    mean_probs = np.zeros((len(names), len(names)))  # [true class, column]
    np.add.at(mean_probs, labels, weights[:, None] * probs)
    _, best_columns = linear_sum_assignment(mean_probs, maximize=True)

    rows = np.arange(len(labels))
    gains = probs[rows, best_columns[labels]] - probs[rows, labels]
    mean_gains = np.bincount(labels, weights * gains)
    standard_error = np.linalg.norm(weights * (gains - mean_gains[labels]))
    # A class of a row or two shows no noise, so the gain must be large too.
    allowance = (weights[gains > 0] ** 2).sum()
    if weights @ gains > _CLEAR_GAIN * standard_error + allowance:
        moves = [
            f"{names[label]} at {names[column]}'s"
            for label, column in enumerate(best_columns)
            if column != label
        ]
        raise UserError(
            "The probabilities seem to be in another order than the classes: they fit far better "
            f"with {listed(moves, 4)} place. Name each column after its class, or give the model "
            "a classes_ in their order."
        )
