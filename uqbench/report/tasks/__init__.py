"""What a leaderboard measures for each task: a module with the names of `TaskMeasures`."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from uqbench.metrics.calibration import Reliability
from uqbench.metrics.outputs import Outputs, SplitForecasts
from uqbench.metrics.settings import MetricSettings
from uqbench.report.measures import Measure
from uqbench.report.metrics import Lineup, Metric
from uqbench.report.tasks import classification, regression
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished


class TaskMeasures(Protocol):
    LINEUP: Lineup
    reliability: Callable[[np.ndarray, np.ndarray, int], Reliability]  # of confidences and losses

    def evaluated(
        self, known: Any, cal: Any, folder: RunFolder, record: Finished, settings: MetricSettings
    ) -> dict[Metric, Measure]:
        """All but OOD detection. `cal` may be None."""

    def shifted(
        self, outputs: Any, name: str, cal: Any, settings: MetricSettings
    ) -> dict[Metric, Measure]:
        """The few that a corrupted copy or a further test set gets."""


def measures_for(outputs: Outputs) -> TaskMeasures:
    task: Any = regression if isinstance(outputs, SplitForecasts) else classification
    return task
