"""What `uqbench.load` returns. The names without an underscore are public."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor

from uqbench.data.readers.inputs import read_in_parts, read_inputs
from uqbench.serve.opened import OpenedRun
from uqbench.serve.predicting import doubts, predicted
from uqbench.serve.predictions import Result, TargetResult
from uqbench.system.errors import UserError

if TYPE_CHECKING:
    from uqbench.serve.drift import Drift

BadRows = Literal["refuse", "mark"]


class InputWarning(UserWarning):
    """Something about the inputs or the thresholds that the predictions do not show."""


class FittedModel:
    def __init__(self, run: OpenedRun) -> None:
        self._run, self._reading = run, (run.model.task, run.model.preprocessing)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._run.model.task.class_names

    def predict(
        self, inputs: Any, *, keep: str | Sequence[str] = (), bad_rows: BadRows = "refuse"
    ) -> Result | TargetResult:
        """From a path, an array, a tensor, a DataFrame or dicts, as raw as the training data was.

        `keep` names columns to copy into `to_frame()`. With `bad_rows="mark"`, a row that cannot be
        read gets its reason in `errors`, and the others are still predicted.
        """
        read = read_inputs(_plain(inputs), *self._reading, marks := _marks(bad_rows))
        result = predicted(self._run, read, [keep] if isinstance(keep, str) else keep, marks)
        _warn(doubts(self._run, read))
        return result

    def predict_in_parts(
        self, inputs: Any, *, keep: str | Sequence[str] = (), bad_rows: BadRows = "refuse"
    ) -> Iterator[Result | TargetResult]:
        """The same for each part of a file in turn, so that the file may be larger than memory."""
        for read in read_in_parts(_plain(inputs), *self._reading, marks := _marks(bad_rows)):
            result = predicted(self._run, read, [keep] if isinstance(keep, str) else keep, marks)
            _warn(doubts(self._run, read))
            yield result

    def drift(self, inputs: Any) -> "Drift":
        """How these inputs, and their labels if they have any, differ from the training data."""
        from uqbench.serve.drift import drift_of

        return drift_of(self._run, _plain(inputs))

    def ship(self, folder: str | PathLike[str]) -> Path:
        """Write a folder that predicts with NumPy and onnxruntime alone, once it is checked."""
        from uqbench.serve.shipping.folder import ship

        return ship(self._run, Path(folder).expanduser()).folder


def _plain(inputs: Any) -> Any:
    if isinstance(inputs, Tensor):
        return (inputs.float() if inputs.is_floating_point() else inputs).numpy(force=True)
    return inputs


def _marks(bad_rows: str) -> bool:
    if bad_rows not in ("refuse", "mark"):
        raise UserError(f"bad_rows={bad_rows!r} is not valid. It should be 'refuse' or 'mark'.")
    return bad_rows == "mark"


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=3)
