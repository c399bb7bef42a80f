"""A table of labels and of another model's predictions, with or without that model's inputs."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated
from uqbench.core.texts import numbers_of
from uqbench.data.user.table import Table
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.layout import Layout
from uqbench.runtime.predicted import Predicted
from uqbench.runtime.spelling import value_of
from uqbench.runtime.texts import with_texts
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

_SEPARATOR = r"[\s_.:=(\[]"
_CLEAR_ERRORS = 4


@dataclass(frozen=True, kw_only=True)
class Predictions(Table):
    needs_inputs = False

    predictions: tuple[str, ...]
    classes: tuple[str, ...] | None = None  # of those columns, where an object has computed them

    @property
    def computed_columns(self) -> tuple[str, ...]:
        return self.predictions

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        if self._test_files() or self.images:
            raise UserError(
                "A wrapped model is measured on one table, with no images or test file."
            )
        sheet = self._sheet()
        columns = [sheet.names[sheet.find(name, "holds predictions")] for name in self.predictions]
        data = Table.read(replace(self, drop=(*self.drop, *columns)), data_dir, evaluate)
        if (target := data.task.target) is None:
            by_class = self._by_class(columns, data.class_names)
            data, predicted = (
                replace(data, class_names=(*by_class,)),
                Predicted([*by_class.values()]),
            )
        elif len(columns) == 1:
            predicted = Predicted(columns, [target.mean, target.deviation])
        else:
            raise UserError(f"A number has one column of predictions, not {listed(columns)}.")
        predicted = replace(predicted, is_computed=self.classes is not None)
        layout = replace(Layout.restore(data.preprocessing.reading["table"]), predicted=predicted)
        splits = {}
        for name, split in data.splits.items():
            added = np.empty((0, len(predicted.names)))
            added = predicted.read(sheet.take(split.ids), layout.decimal) if len(split) else added
            inputs = np.hstack([numbers_of(split.inputs), added], dtype=np.float32)
            inputs = with_texts(split.inputs["text"], inputs) if layout.text else inputs
            splits[name] = replace(split, inputs=inputs)
            if name == "train" and not target:
                _require_order(np.exp(added), split.labels, data.class_names)
        return replace(
            data,
            splits=splits,
            preprocessing=replace(data.preprocessing, reading={"table": layout.as_plain_data()}),
            n_aside=layout.width - layout.columns_width,
            is_predicted=True,
            warnings=(),  # they are about training
        )

    def _by_class(self, columns: list[str], labels: tuple[str, ...]) -> dict[str, str]:
        """The column of each class: first those of the labels, then those that no row has."""
        if len(columns) == 1 and len(labels) == 2:
            positive = _class_of_lone(columns[0], labels)
            return {name: columns[0] * (k == positive) for k, name in enumerate(labels)}
        letters = takewhile(lambda each: len(set(each)) == 1, zip(*columns, strict=False))
        shared = "".join(each[0] for each in letters)
        starts = (0, len(re.sub(f"(?s)(.*{_SEPARATOR})?.*", r"\1", shared, count=1)), len(shared))
        readings = [[name[start:].rstrip(")]") for name in columns] for start in starts]
        for names in [list(self.classes)] if self.classes else readings:
            places = list(map(Spellings.of(names).find, labels))
            if UNKNOWN not in places and len(set(places)) == len(places):
                absent = {name: columns[k] for k, name in enumerate(names) if k not in places}
                return {name: columns[k] for name, k in zip(labels, places, strict=True)} | absent
        if self.classes:
            raise UserError(
                f"The labels are {listed(labels)}, but the model's classes are "
                f"{listed(self.classes)}. Give the labels as the model was fitted to them."
            )
        raise UserError(
            f"The columns {listed(columns)} do not tell which has each of the classes "
            f"{listed(labels)}. Give one for each, named as in prob_{labels[0]}."
        )


def _class_of_lone(column: str, labels: tuple[str, ...]) -> int:
    """The one that its name ends with, or else the greater of 0 and 1, or of no and yes."""
    starts = [0, *(found.end() for found in re.finditer(_SEPARATOR, column))]
    named = (Spellings.of(labels).find(column[start:].rstrip(")]")) for start in starts)
    values = list(map(value_of, labels))
    usual = values.index(1) if 1 in values and set(values) <= {-1, 0, 1} else None
    if (found := next((place for place in named if place != UNKNOWN), usual)) is None:
        raise UserError(
            f"The column {column} may be the probability of {labels[0]} or of {labels[1]}. Name "
            f"it after its class, as in prob_{labels[1]}."
        )
    return found


def _require_order(probs: np.ndarray, labels: np.ndarray, names: tuple[str, ...]) -> None:
    """With every class counting the same, no other order of the columns may fit clearly better."""
    from scipy.optimize import linear_sum_assignment

    weights, rows = 1 / np.bincount(labels)[labels], np.arange(len(labels))
    means = np.zeros((len(names), len(names)))
    np.add.at(means, labels, weights[:, None] * probs)
    _, best = linear_sum_assignment(means, maximize=True)
    gains = probs[rows, best[labels]] - probs[rows, labels]
    noise = weights * (gains - np.bincount(labels, weights * gains)[labels])
    # A class of a row or two shows no noise, so the gain must be large too.
    if weights @ gains > _CLEAR_ERRORS * np.linalg.norm(noise) + (weights[gains > 0] ** 2).sum():
        moved = [f"{names[k]} at {names[j]}'s" for k, j in enumerate(best) if j != k]
        raise UserError(
            "The probabilities seem to be in another order than the classes: they fit far better "
            f"with {listed(moved, 4)} place. Name each column after its class, or give the model "
            "a classes_ in their order."
        )
