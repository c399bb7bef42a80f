"""The measures of forecasts of a number."""

import numpy as np

from uqbench.metrics import ranking, regression
from uqbench.metrics.conformal import conformal_quantile
from uqbench.metrics.outputs import SplitForecasts
from uqbench.metrics.settings import MetricSettings
from uqbench.report.measures import KNOWN, Measure, means_of, threshold_luck
from uqbench.report.metrics import CALIBRATION, CRPS, OF_A_TARGET, RMSE, Metric, intervals
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished

LINEUP = OF_A_TARGET
reliability = regression.reliability


def evaluated(
    known: SplitForecasts,
    cal: SplitForecasts | None,
    folder: RunFolder,
    record: Finished,
    settings: MetricSettings,
) -> dict[Metric, Measure]:
    terms, alpha = regression.quality_terms(known), settings.alpha
    terms["aurc"] = ranking.aurc_terms(known.scores[record.score_for_errors], known.losses)
    terms["raw_coverage"] = regression.is_within_own_interval(known, alpha).astype(float)
    *conformal, own = intervals(alpha)
    found = _conformal(known, KNOWN, cal, alpha)
    return (
        means_of({m: terms[m.name] for m in LINEUP.quality if m.name in terms}, KNOWN)
        | {metric: found[metric.name] for metric in conformal if found}
        | means_of(
            {own: terms[own.name]} if 1 - alpha <= regression.widest_level(known) else {}, KNOWN
        )
    )


def shifted(
    outputs: SplitForecasts, name: str, cal: SplitForecasts | None, settings: MetricSettings
) -> dict[Metric, Measure]:
    terms = regression.quality_terms(outputs)
    measures = means_of({metric: terms[metric.name] for metric in (RMSE, CRPS, CALIBRATION)}, name)
    if found := _conformal(outputs, name, cal, settings.alpha):
        measures[intervals(settings.alpha)[2]] = found["coverage"]
    return measures


def _conformal(
    outputs: SplitForecasts, name: str, cal: SplitForecasts | None, alpha: float
) -> dict[str, Measure]:
    """Each also moves with the luck of the cal split."""
    scores = np.empty(0) if cal is None else regression.conformity(cal, alpha)
    if np.isinf(reach := conformal_quantile(scores, alpha)):
        return {}
    low, high, luck = threshold_luck(scores, alpha)
    below, at, above = (
        regression.interval_terms(
            outputs.labels, regression.conformal_interval(outputs, alpha, own), alpha
        )
        for own in (low, reach, high)
    )
    return {
        key: Measure(float(own.mean()), {name: own, "cal": (above[key] - below[key]).mean() * luck})
        for key, own in at.items()
    }
