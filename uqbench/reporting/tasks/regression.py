"""The measures of forecasts of a number, and of the intervals that rest on them."""

from collections.abc import Callable, Mapping

from uqbench.metrics import ranking, regression
from uqbench.metrics.outputs import RegressionOutputs
from uqbench.metrics.settings import MetricSettings
from uqbench.reporting.measures import EVALUATED, Measure, Measures, mean_measures, threshold_window
from uqbench.reporting.metrics import CALIBRATION, CRPS, REGRESSION, RMSE, interval_metrics
from uqbench.results.record import Finished

METRICS = REGRESSION


def measure(
    outputs: RegressionOutputs,
    cal: RegressionOutputs | None,
    record: Finished,
    settings: MetricSettings,
    read_split: Callable[[str], RegressionOutputs],
) -> Measures:
    """Measure the evaluated split. No other split is needed, so `read_split` is not used."""
    alpha = settings.alpha
    terms = regression.quality_terms(outputs)
    terms["aurc"] = ranking.aurc_terms(outputs.scores[record.score_for_errors], outputs.losses)
    if 1 - alpha <= regression.widest_level(outputs):
        terms["raw_coverage"] = regression.is_within_raw_interval(outputs, alpha).astype(float)
    if cal:
        terms |= regression.adaptive_terms(outputs, cal, alpha)

    intervals = interval_metrics(alpha)
    others = (intervals.raw_coverage, intervals.adaptive_width, intervals.adaptive_coverage)
    return (
        mean_measures(METRICS.quality, terms)
        | _conformal_measures(outputs, EVALUATED, cal, alpha)
        | mean_measures(others, terms)
    )


def measure_with_ood(
    outputs: RegressionOutputs, ood: Mapping[str, RegressionOutputs], score: str
) -> Measures:
    """Measure nothing, since the error of a forecast and an OOD input have no common scale."""
    return {}


def measure_shifted(
    outputs: RegressionOutputs, split: str, cal: RegressionOutputs | None, settings: MetricSettings
) -> Measures:
    """Measure shifted inputs, whose terms go under the name `split`."""
    measures = mean_measures((RMSE, CRPS, CALIBRATION), regression.quality_terms(outputs), split)
    conformal = _conformal_measures(outputs, split, cal, settings.alpha)
    if conformal:
        coverage = interval_metrics(settings.alpha).coverage
        measures[coverage] = conformal[coverage]
    return measures


def _conformal_measures(
    outputs: RegressionOutputs, split: str, cal: RegressionOutputs | None, alpha: float
) -> Measures:
    """Measure the conformal intervals' score, width and coverage, which also vary with cal."""
    if cal is None:
        return {}
    terms = regression.conformal_terms(outputs, cal, alpha)
    if not terms:
        return {}
    window = threshold_window(regression.nonconformity(cal, alpha), alpha)
    at_low, at_high = (
        regression.interval_terms(
            outputs.labels, regression.conformal_interval(outputs, alpha, threshold), alpha
        )
        for threshold in (window.low, window.high)
    )
    intervals = interval_metrics(alpha)
    measures = {}
    for metric in (intervals.score, intervals.width, intervals.coverage):
        values = terms[metric.name]
        cal_terms = (at_high[metric.name] - at_low[metric.name]).mean() * window.influence
        measures[metric] = Measure(float(values.mean()), {split: values, "cal": cal_terms})
    return measures
