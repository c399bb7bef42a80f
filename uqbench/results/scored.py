"""Score a run's predictions and store them, whichever library made them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from uqbench.core.data import Data
from uqbench.core.histograms import Variable
from uqbench.metrics.classes import headline_names
from uqbench.metrics.groups import about_groups
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.scoring import headline, score_run
from uqbench.metrics.settings import Declared, MetricSettings
from uqbench.metrics.warnings import find_warnings
from uqbench.results.folder import RunFolder
from uqbench.results.notices import as_stored
from uqbench.results.record import Scored
from uqbench.system.notice import Notice


def write_scored(
    folder: RunFolder,
    predictions: Mapping[str, Outputs],
    data: Data,
    evaluate: str,
    declared: Declared,
    settings: MetricSettings,
    doubts: Sequence[Notice | str] = (),
    variables: Sequence[Variable] = (),
) -> Scored:
    """Write predictions/, metrics.csv and groups.json, and return their part of run.json."""
    settings = settings.settled(data.task)
    rows = score_run(predictions, evaluate, settings, data.ood_groups, data.class_names, declared)
    folder.write_metrics(rows)
    for name, split in predictions.items():
        folder.write_predictions(name, split)
    tested, cal = predictions[evaluate], predictions.get("cal")
    groups = about_groups(tested, cal, settings, data.group_names, variables)
    folder.write_groups(groups)
    warnings: list[Notice | str] = [*doubts, *data.warnings]
    warnings += find_warnings(predictions, rows, evaluate, declared, settings, data.class_names)
    about_classes = headline_names(data.class_names, data.class_counts, settings.conformal)
    return Scored(
        error_score=declared.error_score,
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
        metrics=headline(rows, evaluate, declared, about_classes),
        warnings=list(map(str, warnings)),
        notices=[as_stored(Notice.of(warning)) for warning in warnings],
        class_names=list(data.class_names),
        costs=settings.prices,
        modality=data.modality,
        split_by=data.split_by,
        group_column=data.group_column,
        time_column=data.time_column,
        splits=data.split_fingerprints,
        out_of_fold=list(data.out_of_fold),
        ood_groups={name: list(members) for name, members in data.ood_groups.items()},
    )
