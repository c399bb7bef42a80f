"""The interface that the metrics of classification and those of regression both implement."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeVar, cast

import numpy as np

from uqbench.metrics import classification, regression
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.outputs import ClassificationOutputs, Outputs, OutputsT, RegressionOutputs
from uqbench.metrics.settings import DeclaredScores, MetricRow, MetricSettings
from uqbench.runtime.thresholds import Thresholds

_Split = TypeVar("_Split", bound=Outputs, contravariant=True)


class Suite(Protocol[_Split]):
    """The functions that a task's module of metrics has."""

    def quality(self, split: _Split, settings: MetricSettings) -> dict[str, float]:
        """Return the metrics that every labelled split gets."""

    def reliability(self, confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability:
        """Return the points of a reliability diagram."""

    def detailed_rows(
        self, name: str, split: _Split, settings: MetricSettings, class_names: Sequence[str]
    ) -> Iterator[MetricRow]:
        """Yield the metrics that only the evaluated split gets, such as those of each score."""

    def detection_metrics(self, familiar: _Split, ood: _Split, score: str) -> dict[str, float]:
        """Return the metrics of a score on an OOD set that only this task has."""

    def group_terms(
        self, split: _Split, cal: _Split | None, settings: MetricSettings
    ) -> dict[str, np.ndarray]:
        """Return each example's term in the metrics that a group of examples is shown with."""

    def coverage_terms(
        self, split: _Split, cal: _Split, settings: MetricSettings
    ) -> dict[str, np.ndarray]:
        """Return whether each example is covered, and the size of its set or interval."""

    def guarantee_rows(
        self,
        predictions: Mapping[str, _Split],
        names: Sequence[str],
        settings: MetricSettings,
        class_names: Sequence[str],
        declared: DeclaredScores | None,
    ) -> Iterator[MetricRow]:
        """Yield how the thresholds from cal fare on the named splits."""

    def fit_guarantees(
        self, predictions: Mapping[str, _Split], declared: DeclaredScores, settings: MetricSettings
    ) -> Thresholds:
        """Return the thresholds of this task alone: those of sets and deferral, or of intervals."""


_CLASSIFICATION: Suite[ClassificationOutputs] = classification
_REGRESSION: Suite[RegressionOutputs] = regression


def metric_suite(outputs: OutputsT) -> Suite[OutputsT]:
    """Return the module of metrics for the task that gave these outputs."""
    suite = _REGRESSION if isinstance(outputs, RegressionOutputs) else _CLASSIFICATION
    return cast(Suite[OutputsT], suite)
