"""What `Model.predict` returns. docs/api.md lists the public members."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from uqbench.runtime.model_inputs import prediction_columns
from uqbench.runtime.rules import Answers, likeliest
from uqbench.system.wording import counted

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BasePredictions:
    """A model's answers for N inputs, whichever its task.

    A bad row that was marked has NaN for its numbers, and every flag set.
    """

    inputs: np.ndarray  # [N] each input's row number, file name or index
    errors: np.ndarray | None  # [N] why a row is bad, or ""; None unless bad rows are marked
    _answers: Answers
    _kept_columns: dict[str, np.ndarray]
    _index: "pd.Index | None"  # of the DataFrame that the inputs came in
    _class_names: tuple[str, ...]  # empty for a numeric target
    _class_labels: np.ndarray  # the same classes, in the type that the training labels had

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """Each uncertainty score's [N] values, by name. Larger is more uncertain."""
        return self._answers.scores

    @property
    def is_ood(self) -> np.ndarray | None:
        """[N] whether each input is flagged as out of distribution, or None without a flag."""
        return self._answers.is_ood

    @property
    def reasons(self) -> np.ndarray:
        """[N] why each input is flagged or deferred, or an empty text."""
        assert self._answers.reasons is not None
        return self._answers.reasons

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each input, with the columns of `uqbench predict`.

        Inputs that came as a DataFrame keep their index.

        Example:
            patients.join(model.predict(patients).to_frame())
        """
        import pandas as pd

        return pd.DataFrame(self.to_arrays(), index=self._index)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the columns of `to_frame()` by name, without importing pandas."""
        answers = self._answers.columns(self._class_names)
        return prediction_columns(self.inputs, self._kept_columns, answers, self.errors)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {counted(len(self.inputs), 'input')}; see to_frame()>"


class ClassPredictions(BasePredictions):
    """A classifier's answers for N inputs, whose C columns are in the order of `class_names`."""

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._class_names

    @property
    def log_probs(self) -> np.ndarray:
        """[N, C] the logarithms of the probabilities."""
        return self._answers.outputs["log_probs"]

    @property
    def probs(self) -> np.ndarray:
        """[N, C] the probabilities."""
        return np.exp(self.log_probs)

    @property
    def probs_std(self) -> np.ndarray | None:
        """[N, C] the probabilities' deviations, if the method has a distribution over them."""
        return self._answers.outputs.get("probs_std")

    @property
    def classes(self) -> np.ndarray:
        """[N] the name of each input's likeliest class."""
        return likeliest(self.log_probs, np.array(self.class_names, object))

    @property
    def labels(self) -> np.ndarray:
        """[N] each input's likeliest class, as a number or boolean if the training labels were."""
        return likeliest(self.log_probs, self._class_labels)

    @property
    def conformal_sets(self) -> np.ndarray | None:
        """[N, C] whether each class is in the input's set, or None without a cal split."""
        return self._answers.sets

    @property
    def defer(self) -> np.ndarray | None:
        """[N] whether each case is left to a person, or None without `metrics.max_error`."""
        return self._answers.defer

    @property
    def decisions(self) -> np.ndarray | None:
        """[N] the class of least expected cost, or "review", or None without `metrics.costs`."""
        return self._answers.named_decisions(self.class_names)


class TargetPredictions(BasePredictions):
    """A regressor's answers for N inputs, in the target's own units.

    The interval from `low` to `high` is conformal, or the method's own without a cal split.
    """

    @property
    def mean(self) -> np.ndarray:
        """[N] the mean of each predictive distribution."""
        return self._answers.outputs["mean"]

    @property
    def median(self) -> np.ndarray:
        """[N] the median of each predictive distribution."""
        return self._answers.median

    @property
    def low(self) -> np.ndarray:
        """[N] the lower end of each interval."""
        assert self._answers.interval
        return self._answers.interval[0]

    @property
    def high(self) -> np.ndarray:
        """[N] the upper end of each interval."""
        assert self._answers.interval
        return self._answers.interval[1]
