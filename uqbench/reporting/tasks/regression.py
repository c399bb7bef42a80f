"""The measures of forecasts of a number."""

from uqbench.metrics import ranking, regression
from uqbench.metrics.outputs import SplitForecasts
from uqbench.metrics.settings import MetricSettings
from uqbench.reporting.measures import KNOWN, Measure, means_of, threshold_influence
from uqbench.reporting.metrics import (
    CALIBRATION,
    CRPS,
    OF_A_TARGET,
    RMSE,
    Metric,
    adaptive,
    intervals,
)
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished

LINEUP = OF_A_TARGET


def evaluated(
    known: SplitForecasts,
    cal: SplitForecasts | None,
    folder: RunFolder,
    record: Finished,
    settings: MetricSettings,
) -> dict[Metric, Measure]:
    terms, alpha = regression.quality_terms(known), settings.alpha
    terms["aurc"] = ranking.aurc_terms(known.scores[record.score_for_errors], known.losses)
    if 1 - alpha <= regression.widest_level(known):
        terms["raw_coverage"] = regression.is_within_own_interval(known, alpha).astype(float)
    *conformal, raw_coverage = intervals(alpha)
    found = _conformal(known, KNOWN, cal, alpha)
    measures = means_of(LINEUP.quality, terms) | {m: found[m.name] for m in conformal if found}
    terms |= regression.adaptive_terms(known, cal, alpha) if cal else {}
    return measures | means_of([raw_coverage, *adaptive(alpha)], terms)


def shifted(
    outputs: SplitForecasts, name: str, cal: SplitForecasts | None, settings: MetricSettings
) -> dict[Metric, Measure]:
    measures = means_of((RMSE, CRPS, CALIBRATION), regression.quality_terms(outputs), name)
    if found := _conformal(outputs, name, cal, settings.alpha):
        measures[intervals(settings.alpha)[2]] = found["coverage"]
    return measures


def _conformal(
    outputs: SplitForecasts, name: str, cal: SplitForecasts | None, alpha: float
) -> dict[str, Measure]:
    """Each also moves with the draw of the cal split."""
    if cal is None or not (at := regression.conformal_terms(outputs, cal, alpha)):
        return {}
    *ends, influence = threshold_influence(regression.conformity(cal, alpha), alpha)
    below, above = (
        regression.interval_terms(
            outputs.labels, regression.conformal_interval(outputs, alpha, limit), alpha
        )
        for limit in ends
    )
    return {
        key: Measure(
            float(terms.mean()), {name: terms, "cal": (above[key] - below[key]).mean() * influence}
        )
        for key, terms in at.items()
    }
