"""Each task has a suite of metrics: a module with the functions of `Suite`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from uqbench.metrics import classification, regression
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.outputs import Outputs, SplitForecasts
from uqbench.metrics.settings import Declared, MetricRow, MetricSettings


class Suite(Protocol):
    def quality(self, split: Any, settings: MetricSettings) -> dict[str, float]:
        """Of any labelled split."""

    def reliability(self, confidence: np.ndarray, losses: np.ndarray, bins: int) -> Reliability: ...

    def in_depth(
        self, name: str, split: Any, settings: MetricSettings, class_names: Sequence[str]
    ) -> Iterator[MetricRow]:
        """What only the evaluated split gets."""

    def group_terms(self, split: Any, cal: Any, settings: MetricSettings) -> dict[str, np.ndarray]:
        """Each example's part in the metrics that a group of examples is shown with."""

    def guarantees(
        self,
        predictions: Mapping[str, Any],
        names: Sequence[str],
        settings: MetricSettings,
        class_names: Sequence[str],
        declared: Declared | None,
    ) -> Iterator[MetricRow]:
        """How the thresholds from cal fare on the named splits."""

    def thresholds(
        self, predictions: Mapping[str, Any], declared: Declared, settings: MetricSettings
    ) -> dict[str, Any]: ...


def suite_of(outputs: Outputs) -> Suite:
    return regression if isinstance(outputs, SplitForecasts) else classification
