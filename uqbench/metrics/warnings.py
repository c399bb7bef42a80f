"""Signs, in the predictions, that a number should not be trusted."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics.classes import COVERAGE
from uqbench.metrics.conformal import conformal_quantile
from uqbench.metrics.deferral import least_rows, rows_needed
from uqbench.metrics.outputs import Outputs
from uqbench.metrics.settings import Declared, MetricSettings, Row
from uqbench.system.wording import in_words, listed

_MOSTLY = 0.5
_SHORTFALL, _CLEAR_ERRORS = 0.1, 3  # of a class's coverage, and in its standard errors


def find_warnings(
    predictions: Mapping[str, Outputs],
    rows: list[Row],
    evaluated: str,
    declared: Declared,
    settings: MetricSettings,
    class_names: Sequence[str] = (),
) -> list[str]:
    values = {row.metric: row.value for row in rows if row.split == evaluated}
    return [
        *_inverted(rows, declared.ood_score),
        *_tied(predictions, evaluated, declared.ood_score),
        *_small_calibration(predictions.get("cal"), settings),
        *_uncovered_classes(predictions, evaluated, values, settings, class_names),
        *_nothing_kept(predictions, values, declared.error_score, settings.max_error),
    ]


def _inverted(rows: list[Row], ood_score: str) -> Iterator[str]:
    for split, score, metric, value in rows:
        if Role.of(split) is Role.OOD and (score, metric) == (ood_score, "auroc") and value < 0.5:
            yield (
                f"{ood_score} has AUROC {value:.3f} on {split}: the model is more certain there "
                "than on real data. Try a score that grows with distance (a density, or "
                "logit_variance), and choose it with evaluate=val and method.ood_score=NAME."
            )


def _tied(predictions: Mapping[str, Outputs], evaluated: str, ood_score: str) -> Iterator[str]:
    for name, split in predictions.items():
        if name == evaluated or split.role is Role.OOD:
            _, counts = np.unique(split.scores[ood_score], return_counts=True)
            if (share := counts[counts > 1].sum() / len(split)) > _MOSTLY:
                yield (
                    f"{share:.0%} of the {ood_score} values on {name} are tied, so it can hardly "
                    "rank them. Try another method.ood_score, and check for repeated inputs."
                )


def _small_calibration(cal: Outputs | None, settings: MetricSettings) -> Iterator[str]:
    if cal is None:
        return
    for option, level, effect in (
        ("alpha", settings.alpha, "conformal sets and intervals rule nothing out"),
        ("false_alarm_rate", settings.false_alarm_rate, "the saved model flags no input as OOD"),
    ):
        if math.isinf(conformal_quantile(np.zeros(len(cal)), level)):
            yield (
                f"{len(cal)} calibration examples are too few for metrics.{option}={level}, which "
                f"needs {math.ceil(1 / level) - 1}, so {effect}. Raise dataset.cal or the level."
            )


def _uncovered_classes(
    predictions: Mapping[str, Outputs],
    evaluated: str,
    values: Mapping[str, float],
    settings: MetricSettings,
    class_names: Sequence[str],
) -> Iterator[str]:
    if "cal" not in predictions or not class_names:
        return
    alpha, needed = settings.alpha, math.ceil(1 / settings.alpha) - 1
    labels = predictions["cal" if settings.is_per_class else evaluated].labels
    counts = dict(zip(class_names, np.bincount(labels, minlength=len(class_names)), strict=True))
    if settings.is_per_class:
        if rare := [f"{name} ({count})" for name, count in counts.items() if count < needed]:
            yield (
                f"Per-class sets need {needed} examples of each class in cal, so every set holds "
                f"these: {listed(rare, 5)}. Raise dataset.cal or metrics.alpha."
            )
        return
    failed = [
        f"{round(values[COVERAGE + name] * count):,} of the {count:,} examples of {name}"
        for name, count in counts.items()
        if count
        and 1 - alpha - values[COVERAGE + name]
        > max(_SHORTFALL, _CLEAR_ERRORS * math.sqrt(alpha * (1 - alpha) / count))
    ]
    if failed:
        yield (
            f"The {100 * (1 - alpha):g}% conformal sets hold the true class for only "
            f"{in_words(failed, 3)}. They promise that share over all examples. To get it for "
            "each class, set metrics.conformal=per_class."
        )


def _nothing_kept(
    predictions: Mapping[str, Outputs],
    values: Mapping[str, float],
    score: str,
    max_error: float | None,
) -> Iterator[str]:
    if max_error and values.get("kept_share") == 0:
        yield f"Every case is deferred. {why_all_are_deferred(predictions, score, max_error)}"


def why_all_are_deferred(predictions: Mapping[str, Outputs], score: str, max_error: float) -> str:
    known, size = [predictions["val"], predictions["cal"]], len(predictions["cal"])
    scores = np.concatenate([split.scores[score] for split in known])
    wrong = np.concatenate([split.losses for split in known])
    least, needed = least_rows(max_error), rows_needed(scores, wrong, max_error, beyond=size)
    if needed is None and size >= least:
        return (
            f"Even the surest tenth of the cases has too many errors for metrics.max_error="
            f"{max_error:g}. Raise it, or try another method."
        )
    estimate = f", and about {needed:,} at this model's error rate" if needed else ""
    return (
        f"cal has {size:,} rows, too few to vouch for metrics.max_error={max_error:g}. That needs "
        f"{least:,} rows even with no error{estimate}. Raise dataset.cal or metrics.max_error."
    )
