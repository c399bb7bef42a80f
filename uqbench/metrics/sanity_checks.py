"""Checks of a run's predictions and metrics, which warn where a figure should not be trusted."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics.conformal import conformal_rank
from uqbench.metrics.deferral import independent_rows, min_kept_rows, rows_needed
from uqbench.metrics.ood_flag import AMBIGUITY_SCORES
from uqbench.metrics.outputs import ClassificationOutputs, Outputs
from uqbench.metrics.per_class import COVERAGE
from uqbench.metrics.settings import DeclaredScores, MetricRow, MetricSettings
from uqbench.system.notice import Notice
from uqbench.system.wording import in_words, listed

_MAX_TIED_SHARE = 0.5
# A coverage is clearly short of its level by this much, and by so many standard errors.
_OVERALL_SHORTFALL = 0.05
_CLASS_SHORTFALL = 0.1
_CLEAR_STANDARD_ERRORS = 3


def find_warnings(
    predictions: Mapping[str, Outputs],
    rows: list[MetricRow],
    evaluated: str,
    declared: DeclaredScores,
    settings: MetricSettings,
    class_names: Sequence[str] = (),
) -> list[Notice]:
    """Return the warnings on a run's OOD score, its conformal coverage and its deferral.

    `rows` are what `score_run` gave for the same arguments.
    """
    metrics = {row.metric: row.value for row in rows if row.split == evaluated}
    notices = [
        *_inverted_ood_score(rows, declared.ood_score),
        *_tied_ood_scores(predictions, evaluated, declared.ood_score),
    ]
    if "cal" not in predictions:
        return notices
    split, cal = predictions[evaluated], predictions["cal"]
    notices += _small_calibration(cal, settings)
    notices += _low_coverage(split, cal, evaluated, metrics, settings.alpha)
    if class_names and settings.conformal == "per_class":
        notices += _rare_calibration_classes(cal, class_names, settings.alpha)
    if class_names and settings.conformal == "marginal":
        notices += _low_class_coverage(split, class_names, metrics, settings.alpha)
    if settings.max_error and metrics.get("kept_share") == 0:
        notices.append(all_deferred(predictions, declared.error_score, settings.max_error))
    return notices


def _inverted_ood_score(rows: list[MetricRow], ood_score: str) -> Iterator[Notice]:
    # It is known that these scores fade far from the data, and the leaderboard shows it.
    if ood_score in AMBIGUITY_SCORES:
        return
    for split, score, metric, value in rows:
        if metric == "auroc" and score == ood_score and value < 0.5 and Role.of(split) is Role.OOD:
            yield Notice(
                "inverted_ood_score",
                "{score} has AUROC {auroc:.3f} on {split}: it finds these inputs more familiar "
                "than real data. Choose another with evaluate=val: one of the method's own with "
                "method.ood_score=NAME, or else a fitted one with score=NAME.",
                score=ood_score,
                auroc=value,
                split=split,
            )


def _tied_ood_scores(
    predictions: Mapping[str, Outputs], evaluated: str, ood_score: str
) -> Iterator[Notice]:
    if not Role.OOD.among(predictions):
        return
    for name, split in predictions.items():
        if name != evaluated and split.role is not Role.OOD:
            continue
        _, counts = np.unique(split.scores[ood_score], return_counts=True)
        tied_share = float(counts[counts > 1].sum() / len(split))
        if tied_share > _MAX_TIED_SHARE:
            yield Notice(
                "tied_ood_scores",
                "{share:.0%} of the {score} values on {split} are tied, so it can hardly rank "
                "them. Check for repeated inputs, or try another score: one of the method's own "
                "with method.ood_score=NAME, or else a fitted one with score=NAME.",
                share=tied_share,
                score=ood_score,
                split=name,
            )


def _min_calibration_size(alpha: float) -> int:
    return math.ceil(1 / alpha) - 1


def _small_calibration(cal: Outputs, settings: MetricSettings) -> Iterator[Notice]:
    if conformal_rank(len(cal), settings.alpha) <= len(cal):
        return
    if settings.conformal == "auto" and isinstance(cal, ClassificationOutputs):
        effect = "sets rest on the probabilities"
    else:
        effect = "sets and intervals rule nothing out"
    yield Notice(
        "small_calibration",
        "{size} calibration examples are too few for metrics.alpha={alpha}, which needs {needed}, "
        "so conformal {effect}. Raise dataset.cal or the level.",
        size=len(cal),
        alpha=settings.alpha,
        needed=_min_calibration_size(settings.alpha),
        effect=effect,
    )


def _low_coverage(
    split: Outputs, cal: Outputs, name: str, metrics: Mapping[str, float], alpha: float
) -> Iterator[Notice]:
    if "lac_coverage" in metrics:
        coverage, promise = metrics["lac_coverage"], "sets hold the true class"
    elif "coverage" in metrics:
        coverage, promise = metrics["coverage"], "intervals hold the target"
    else:
        return
    inverse_sizes = 1 / len(independent_rows(split)) + 1 / len(independent_rows(cal))
    standard_error = math.sqrt(alpha * (1 - alpha) * inverse_sizes)
    if 1 - alpha - coverage > max(_OVERALL_SHORTFALL, _CLEAR_STANDARD_ERRORS * standard_error):
        yield Notice(
            "low_coverage",
            "The {percent:g}% conformal {promise} for only {coverage:.0%} of {split}, whose "
            "examples differ from those of cal, as later ones do where the data move with time. "
            "Expect no better of new ones.",
            percent=100 * (1 - alpha),
            promise=promise,
            coverage=coverage,
            split=name,
        )


def _class_counts(split: Outputs, class_names: Sequence[str]) -> dict[str, int]:
    counts = np.bincount(np.asarray(split.labels, int), minlength=len(class_names))
    return dict(zip(class_names, counts.tolist(), strict=True))


def _rare_calibration_classes(
    cal: Outputs, class_names: Sequence[str], alpha: float
) -> Iterator[Notice]:
    needed = _min_calibration_size(alpha)
    counts = _class_counts(cal, class_names)
    rare = {name: count for name, count in counts.items() if count < needed}
    if rare:
        yield Notice(
            "rare_calibration_classes",
            "Per-class sets need {needed} examples of each class in cal, so every set holds "
            "these: {listing}. Raise dataset.cal or metrics.alpha.",
            needed=needed,
            counts=rare,
            listing=listed((f"{name} ({count})" for name, count in rare.items()), 5),
        )


def _low_class_coverage(
    split: Outputs, class_names: Sequence[str], metrics: Mapping[str, float], alpha: float
) -> Iterator[Notice]:
    coverages, phrases = {}, []
    for name, count in _class_counts(split, class_names).items():
        if not count:
            continue
        coverage = metrics[COVERAGE + name]
        standard_error = math.sqrt(alpha * (1 - alpha) / count)
        if 1 - alpha - coverage > max(_CLASS_SHORTFALL, _CLEAR_STANDARD_ERRORS * standard_error):
            coverages[name] = coverage
            phrases.append(f"{round(coverage * count):,} of the {count:,} examples of {name}")
    if coverages:
        yield Notice(
            "low_class_coverage",
            "The {percent:g}% conformal sets hold the true class for only {listing}. They promise "
            "that share over all examples. To get it for each class, set metrics.conformal=auto.",
            percent=100 * (1 - alpha),
            coverages=coverages,
            listing=in_words(phrases, 3),
        )


def all_deferred(predictions: Mapping[str, Outputs], error_score: str, max_error: float) -> Notice:
    """Return the warning that every case is deferred: the model errs too much, or cal is small."""
    val, cal = predictions["val"], predictions["cal"]
    val_rows, cal_rows = independent_rows(val), independent_rows(cal)
    scores = np.concatenate([val.scores[error_score][val_rows], cal.scores[error_score][cal_rows]])
    is_wrong = np.concatenate([val.losses[val_rows], cal.losses[cal_rows]])
    min_size = min_kept_rows(max_error)
    needed = rows_needed(scores, is_wrong, max_error, more_than=len(cal_rows))
    if needed is None and len(cal_rows) >= min_size:
        return Notice(
            "all_deferred",
            "Every case is deferred. Even the surest tenth of the cases has too many errors for "
            "metrics.max_error={max_error:g}. Raise it, or try another method.",
            cause="too_many_errors",
            max_error=max_error,
        )
    estimate = ", and about {needed:,} at this model's error rate" if needed else ""
    return Notice(
        "all_deferred",
        "Every case is deferred. cal has {size:,} {unit}, too few to guarantee "
        "metrics.max_error={max_error:g}. That needs {min_size:,} {unit} even with no error"
        + estimate
        + ". Raise dataset.cal or metrics.max_error.",
        cause="small_calibration",
        max_error=max_error,
        size=len(cal_rows),
        unit="rows" if cal.groups is None else "groups",
        min_size=min_size,
        needed=needed,
    )
