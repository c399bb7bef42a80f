"""All that a run gives, in memory, whether it was just evaluated, imported or loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from uqbench.core.data import Data
from uqbench.core.histograms import Variable
from uqbench.core.history import Epoch, Round
from uqbench.core.options import Config
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.per_class import headline_class_metrics
from uqbench.metrics.sanity_checks import find_warnings
from uqbench.metrics.scoring import headline, score_run
from uqbench.metrics.settings import DeclaredScores, MetricRow, MetricSettings
from uqbench.metrics.subgroups import GroupReport, score_groups
from uqbench.results.notices import as_stored
from uqbench.results.record import Fingerprints, Finished, Fitting, Origin, Scored
from uqbench.system.notice import Notice

if TYPE_CHECKING:
    from uqbench.serve.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """A run's predictions, metrics, costs, warnings and model. A run folder stores exactly this."""

    record: Finished  # what was asked, the headline metrics and the costs
    config: Config  # from which the experiment can be built again
    predictions: Mapping[str, Outputs]  # by split; `record.out_of_fold` names training rows
    metric_rows: Sequence[MetricRow]  # every metric, for each split and score
    warnings: Sequence[Notice]
    groups: GroupReport  # the figures by group, and the weakest slice
    # Each example's term in the user's own metrics, by the `safe_name` of their columns.
    custom_terms: Mapping[str, np.ndarray] = field(default_factory=dict)
    history: Sequence[Epoch] = ()
    rounds: Sequence[Round] = ()  # of active learning
    examples: Mapping[str, np.ndarray] | None = None  # what figures need besides the predictions
    model: "Model | None" = field(default=None, repr=False)  # imported predictions have none

    @property
    def metrics(self) -> dict[str, float]:
        """The headline metrics, by their names in results.csv."""
        return self.record.metrics

    @property
    def settings(self) -> MetricSettings:
        return MetricSettings.restore(self.config["metrics"])


def score_predictions(
    predictions: Mapping[str, Outputs],
    data: Data,
    declared: DeclaredScores,
    settings: MetricSettings,
    *,
    origin: Origin,
    config: Config,
    fingerprints: Fingerprints,
    fitting: Fitting,
    warnings: Sequence[Notice | str],
    variables: Sequence[Variable],
) -> Result:
    """Compute all metrics of these predictions, whichever library made them.

    `warnings` are those of the fit, to which the data's and the metrics' own are added.
    `variables` are the columns by which weak slices of the evaluated split can be named.
    """
    evaluated, names = origin.evaluate, data.class_names
    settings = settings.with_cost_matrix(data.task)
    rows = score_run(predictions, evaluated, settings, data.ood_groups, names, declared)
    groups = score_groups(
        predictions[evaluated], predictions.get("cal"), settings, data.group_names, variables
    )
    about_metrics = find_warnings(predictions, rows, evaluated, declared, settings, names)
    notices = [Notice.of(warning) for warning in (*warnings, *data.warnings, *about_metrics)]
    class_metrics = headline_class_metrics(names, data.class_counts, settings.conformal)
    costs = settings.cost_matrix
    scored = Scored(
        error_score=declared.error_score,
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
        metrics=headline(rows, evaluated, declared, class_metrics),
        warnings=list(map(str, notices)),
        notices=list(map(as_stored, notices)),
        class_names=list(names),
        costs=dict(costs.to_dict()) if costs else None,
        modality=data.modality,
        split_by=data.split_by,
        group_column=data.group_column,
        time_column=data.time_column,
        splits=data.split_fingerprints,
        out_of_fold=list(data.out_of_fold),
        ood_groups={name: list(members) for name, members in data.ood_groups.items()},
    )
    return Result(
        record=Finished.of(origin, fingerprints, scored, fitting),
        config=config,
        predictions=predictions,
        metric_rows=rows,
        warnings=notices,
        groups=groups,
    )
