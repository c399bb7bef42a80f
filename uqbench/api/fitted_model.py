"""What `uqbench.load` returns. The names without an underscore are public."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from uqbench.config.user_code import importing_from
from uqbench.data.readers.inputs import read_inputs
from uqbench.engine.devices import exact
from uqbench.engine.saved_model import SavedModel
from uqbench.metrics.conformal import lac_scores
from uqbench.system.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


class InputWarning(UserWarning):
    """Something about the inputs or the thresholds that the predictions do not show."""


@dataclass(frozen=True, eq=False)
class Result:
    """Predictions for N inputs. The C columns are in the order of `class_names`."""

    class_names: tuple[str, ...]
    inputs: np.ndarray  # [N] each input's row number, file name or index
    log_probs: np.ndarray  # [N, C]
    probs_std: np.ndarray | None  # [N, C], where the method has a distribution over probabilities
    scores: dict[str, np.ndarray]  # each [N]; larger is more uncertain
    conformal_sets: np.ndarray | None  # [N, C] bool; None if the run had no cal split
    is_ood: np.ndarray | None  # [N] bool; None if the run had no cal split

    @property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @property
    def classes(self) -> np.ndarray:
        """[N] the name of each input's likeliest class."""
        return np.array(self.class_names, object)[self.log_probs.argmax(axis=1)]

    def to_frame(self) -> "pd.DataFrame":
        """One row per input, with the columns of `uqbench predict`."""
        import pandas as pd

        columns: dict[str, Any] = {"input": self.inputs, "class": self.classes}
        if self.conformal_sets is not None:
            names = np.array(list(map(_set_member, self.class_names)), object)
            columns["conformal_set"] = ["|".join(names[row]) for row in self.conformal_sets]
            columns["is_ood"] = self.is_ood
        for prefix, values in {"prob": self.probs, "std": self.probs_std}.items():
            if values is not None:
                columns |= {f"{prefix}_{n}": values[:, k] for k, n in enumerate(self.class_names)}
        return pd.DataFrame(columns | {f"score_{n}": values for n, values in self.scores.items()})


def _set_member(name: str) -> str:
    """Quoted where it must be, so that csv.reader with the delimiter | reads a set back."""
    return '"{}"'.format(name.replace('"', '""')) if "|" in name or name[:1] == '"' else name


class FittedModel:
    def __init__(self, model: SavedModel, ood_score: str, import_dirs: tuple[str, ...]) -> None:
        self._model, self._ood_score, self._import_dirs = model, ood_score, import_dirs

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._model.task.class_names

    def predict(self, inputs: Any) -> Result:
        """From a path, an array, a tensor or a DataFrame, as raw as the training data was."""
        model = self._model
        if isinstance(inputs, Tensor):
            inputs = (inputs.float() if inputs.is_floating_point() else inputs).numpy(force=True)
        read = read_inputs(inputs, model.task, model.preprocessing)
        # A user's code may import as it predicts.
        with importing_from(self._import_dirs), exact(model.device):
            prediction = model.predict(read.values)
        log_probs = prediction.log_probs.numpy(force=True)
        scores = {name: values.numpy(force=True) for name, values in prediction.scores.items()}
        spread = None if prediction.probs_std is None else prediction.probs_std.numpy(force=True)
        if (failed := np.isnan(log_probs).any(axis=1) | np.isnan(scores[self._ood_score])).any():
            raise UserError(
                f"The model overflows on input {read.names[int(failed.argmax())]}. "
                "Check the scale of its values."
            )
        sets = is_ood = None
        if model.thresholds is not None:
            sets = lac_scores(np.exp(log_probs)) <= model.thresholds["lac"]
            is_ood = scores[self._ood_score] > model.thresholds["ood"]
        for note in (*read.notes, *self._threshold_notes()):
            warnings.warn(note, InputWarning, stacklevel=2)
        return Result(
            self.class_names, np.asarray(read.names), log_probs, spread, scores, sets, is_ood
        )

    def _threshold_notes(self) -> list[str]:
        thresholds = self._model.thresholds or {}
        effects = {"lac": "every conformal set holds all classes", "ood": "no input is flagged OOD"}
        return [
            f"The run's cal split was so small that {effect}. Raise dataset.cal."
            for name, effect in effects.items()
            if thresholds.get(name) == math.inf
        ]
