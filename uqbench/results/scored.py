"""Score a run's predictions and store them, whichever library made them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from uqbench.core.data import Data
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.scoring import MetricSettings, headline, score_run
from uqbench.metrics.warnings import find_warnings
from uqbench.results.folder import RunFolder
from uqbench.results.record import Scored


def write_scored(
    folder: RunFolder,
    predictions: Mapping[str, SplitOutputs],
    data: Data,
    evaluate: str,
    ood_score: str,
    settings: MetricSettings,
    doubts: Sequence[str] = (),
) -> Scored:
    """Write predictions/ and metrics.csv, and return their part of run.json."""
    rows = score_run(predictions, evaluate, settings, data.ood_groups)
    folder.write_metrics(rows)
    for name, split in predictions.items():
        folder.write_predictions(name, split)
    warnings = find_warnings(predictions, rows, evaluate, ood_score, settings)
    return Scored(
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
        metrics=headline(rows, evaluate, ood_score),
        warnings=[*doubts, *data.warnings, *warnings],
        class_names=list(data.class_names),
        splits=data.split_fingerprints,
    )
