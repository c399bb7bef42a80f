"""Signs, in the predictions, that a number should not be trusted."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics.classes import COVERAGE
from uqbench.metrics.conformal import rank_of
from uqbench.metrics.deferral import least_rows, one_of_each_group, rows_needed
from uqbench.metrics.flag import DOUBTS
from uqbench.metrics.outputs import Outputs, SplitOutputs
from uqbench.metrics.settings import Declared, MetricRow, MetricSettings
from uqbench.system.wording import in_words, listed

_MOSTLY = 0.5
_SHORTFALL, _CLEAR_ERRORS = 0.1, 3  # of a class's coverage, and in its standard errors


def find_warnings(
    predictions: Mapping[str, Outputs],
    rows: list[MetricRow],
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
        *_short_coverage(predictions, evaluated, values, settings.alpha),
        *_uncovered_classes(predictions, evaluated, values, settings, class_names),
        *_nothing_kept(predictions, values, declared.error_score, settings.max_error),
    ]


def _inverted(rows: list[MetricRow], ood_score: str) -> Iterator[str]:
    """Of a distance. That doubt fades far from the data is known, and the leaderboard shows it."""
    for split, score, metric, value in () if ood_score in DOUBTS else rows:
        if Role.of(split) is Role.OOD and (score, metric) == (ood_score, "auroc") and value < 0.5:
            yield (
                f"{ood_score} has AUROC {value:.3f} on {split}: it finds these inputs more "
                "familiar than real data. Choose another with evaluate=val: one of the method's "
                "own with method.ood_score=NAME, or else a fitted one with score=NAME."
            )


def _tied(predictions: Mapping[str, Outputs], evaluated: str, ood_score: str) -> Iterator[str]:
    for name, split in predictions.items() if Role.OOD.among(predictions) else ():
        if name == evaluated or split.role is Role.OOD:
            _, counts = np.unique(split.scores[ood_score], return_counts=True)
            if (share := counts[counts > 1].sum() / len(split)) > _MOSTLY:
                yield (
                    f"{share:.0%} of the {ood_score} values on {name} are tied, so it can hardly "
                    "rank them. Check for repeated inputs, or try another score: one of the "
                    "method's own with method.ood_score=NAME, or else a fitted one with score=NAME."
                )


def _small_calibration(cal: Outputs | None, settings: MetricSettings) -> Iterator[str]:
    if cal is None or rank_of(len(cal), alpha := settings.alpha) <= len(cal):
        return
    is_pooled = settings.conformal == "auto" and isinstance(cal, SplitOutputs)
    effect = (
        "sets rest on the probabilities" if is_pooled else "sets and intervals rule nothing out"
    )
    yield (
        f"{len(cal)} calibration examples are too few for metrics.alpha={alpha}, which needs "
        f"{math.ceil(1 / alpha) - 1}, so conformal {effect}. Raise dataset.cal or the level."
    )


def _short_coverage(
    predictions: Mapping[str, Outputs], evaluated: str, values: Mapping[str, float], alpha: float
) -> Iterator[str]:
    if (held := values.get("lac_coverage", values.get("coverage"))) is None:
        return
    sizes = (len(one_of_each_group(predictions[name])) for name in (evaluated, "cal"))
    error = math.sqrt(alpha * (1 - alpha) * sum(1 / size for size in sizes))
    if 1 - alpha - held > max(_SHORTFALL / 2, _CLEAR_ERRORS * error):
        what = (
            "sets hold the true class" if "lac_coverage" in values else "intervals hold the target"
        )
        yield (
            f"The {100 * (1 - alpha):g}% conformal {what} for only {held:.0%} of {evaluated}, "
            "whose examples differ from those of cal, as later ones do where the data move with "
            "time. Expect no better of new ones."
        )


def _uncovered_classes(
    predictions: Mapping[str, Outputs],
    evaluated: str,
    values: Mapping[str, float],
    settings: MetricSettings,
    class_names: Sequence[str],
) -> Iterator[str]:
    if "cal" not in predictions or not class_names or settings.conformal == "auto":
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
            "each class, set metrics.conformal=auto."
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
    known = [(predictions[name], one_of_each_group(predictions[name])) for name in ("val", "cal")]
    scores = np.concatenate([split.scores[score][rows] for split, rows in known])
    wrong = np.concatenate([split.losses[rows] for split, rows in known])
    size, unit = len(known[1][1]), "rows" if predictions["cal"].groups is None else "groups"
    least, needed = least_rows(max_error), rows_needed(scores, wrong, max_error, beyond=size)
    if needed is None and size >= least:
        return (
            f"Even the surest tenth of the cases has too many errors for metrics.max_error="
            f"{max_error:g}. Raise it, or try another method."
        )
    estimate = f", and about {needed:,} at this model's error rate" if needed else ""
    return (
        f"cal has {size:,} {unit}, too few to guarantee metrics.max_error={max_error:g}. That "
        f"needs {least:,} {unit} even with no error{estimate}. Raise dataset.cal or "
        "metrics.max_error."
    )
