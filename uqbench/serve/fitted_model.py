"""What `uqbench.load` returns. The names without an underscore are public."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from uqbench.data.readers.inputs import FileReader
from uqbench.data.readers.variables import describe_far_values, variables
from uqbench.runtime.given import Inputs
from uqbench.serve.calibration import calibrated, save
from uqbench.serve.opened import OpenedRun
from uqbench.serve.predictions import Result, TargetResult, predicted
from uqbench.system.errors import UserError

if TYPE_CHECKING:
    from uqbench.serve.drift import Drift

BadRows = Literal["refuse", "mark"]


class InputWarning(UserWarning):
    """Something about the inputs or the thresholds that the predictions do not show."""


class FittedModel:
    def __init__(self, run: OpenedRun) -> None:
        self._run = run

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
        return self._result(self._reader(bad_rows).whole(inputs), keep, bad_rows)

    def predict_in_parts(
        self, inputs: Any, *, keep: str | Sequence[str] = (), bad_rows: BadRows = "refuse"
    ) -> Iterator[Result | TargetResult]:
        """The same for each part of a file in turn, so that the file may be larger than memory."""
        for read in self._reader(bad_rows).parts(inputs):
            yield self._result(read, keep, bad_rows)

    def drift(self, inputs: Any) -> "Drift":
        """How these inputs, and their labels if they have any, differ from the training data."""
        from uqbench.serve.drift import drift_of

        return drift_of(self._run, inputs)

    def calibrate(self, labelled: Any, *overrides: str) -> "FittedModel":
        """A new model, whose sets or intervals and flags are set on these inputs and labels."""
        return FittedModel(calibrated(self._run, labelled, overrides).run)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write a new folder that `uqbench.load` and the commands open."""
        save(self._run, path := Path(folder).expanduser())
        return path

    def ship(self, folder: str | PathLike[str], *, with_rows: bool = False) -> Path:
        """Write a folder that predicts with NumPy and onnxruntime alone, once it is checked.

        A model that holds training rows, such as `knn`, is refused unless `with_rows` is true.
        """
        from uqbench.serve.shipping.folder import ship

        return ship(self._run, Path(folder).expanduser(), with_rows).folder

    def _reader(self, bad_rows: str) -> FileReader:
        if bad_rows not in ("refuse", "mark"):
            raise UserError(f"bad_rows={bad_rows!r} is not valid. It should be 'refuse' or 'mark'.")
        return replace(self._run.reader, marks=True) if bad_rows == "mark" else self._run.reader

    def _result(self, read: Inputs, keep: str | Sequence[str], bad_rows: str) -> Any:
        """With a warning for each thing that its numbers do not show."""
        run = self._run
        result = predicted(run, read, [keep] if isinstance(keep, str) else keep, bad_rows == "mark")
        notes = list(read.notes)
        if run.reader.modality != "image":  # whose pixels the reader has checked
            found = list(variables(read.values, read.raw, run.reader))
            notes += describe_far_values(run.histograms, found, read.names)
        for note in (*notes, *run.threshold_warnings()):
            warnings.warn(note, InputWarning, stacklevel=3)
        return result
