"""Signs, in the predictions, that a number should not be trusted."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from uqbench.core.roles import Role
from uqbench.metrics.conformal import conformal_quantile
from uqbench.metrics.outputs import SplitOutputs
from uqbench.metrics.scoring import MetricSettings, Row

_MOSTLY = 0.5


def find_warnings(
    predictions: Mapping[str, SplitOutputs],
    rows: list[Row],
    evaluated: str,
    ood_score: str,
    settings: MetricSettings,
) -> list[str]:
    return [
        *_inverted(rows, ood_score),
        *_tied(predictions, evaluated, ood_score),
        *_small_calibration(predictions.get("cal"), settings),
    ]


def _inverted(rows: list[Row], ood_score: str) -> Iterator[str]:
    for split, score, metric, value in rows:
        if Role.of(split) is Role.OOD and (score, metric) == (ood_score, "auroc") and value < 0.5:
            yield (
                f"{ood_score} has AUROC {value:.3f} on {split}: the model is more certain there "
                "than on real data. Try a score that grows with distance (a density, or "
                "logit_variance), and choose it with evaluate=val and method.ood_score=NAME."
            )


def _tied(predictions: Mapping[str, SplitOutputs], evaluated: str, ood_score: str) -> Iterator[str]:
    for name, split in predictions.items():
        if name == evaluated or split.role is Role.OOD:
            _, counts = np.unique(split.scores[ood_score], return_counts=True)
            if (share := counts[counts > 1].sum() / len(split)) > _MOSTLY:
                yield (
                    f"{share:.0%} of the {ood_score} values on {name} are tied, so it can hardly "
                    "rank them. Try another method.ood_score, and check for repeated inputs."
                )


def _small_calibration(cal: SplitOutputs | None, settings: MetricSettings) -> Iterator[str]:
    if cal is None:
        return
    for option, level, effect in (
        ("alpha", settings.alpha, "every conformal set holds all classes"),
        ("false_alarm_rate", settings.false_alarm_rate, "the saved model flags no input as OOD"),
    ):
        if math.isinf(conformal_quantile(np.zeros(len(cal)), level)):
            yield (
                f"{len(cal)} calibration examples are too few for metrics.{option}={level}, which "
                f"needs {math.ceil(1 / level) - 1}, so {effect}. Raise dataset.cal or the level."
            )
