"""A column's rows against its best and its baseline, with marks that follow the intervals."""

from collections.abc import Mapping
from typing import TypeVar

from uqbench.metrics.testing import holm
from uqbench.reporting.metrics import Metric
from uqbench.reporting.standings import Gap, gaps
from uqbench.reporting.statistics import ALPHA, Difference, Prior, Sample, difference

Row = TypeVar("Row")


def compared(
    metric: Metric,
    samples: Mapping[Row, Sample],
    baseline: Row | None,
    margin: float,
    prior: Prior | None,
) -> tuple[dict[Row, Gap], dict[Row, Difference]]:
    differences = _differences(samples, baseline, prior)
    tested = [row for row, sample in samples.items() if sample.is_testable]
    if len(tested) < 2:
        return {}, differences
    best, *others = sorted(tested, key=lambda row: metric.loss(samples[row].mean))
    found = gaps(samples[best], [samples[row] for row in others], metric, margin, prior)
    to_best = {best: Gap("best", 0, (0, 0)), **dict(zip(others, found, strict=True))}
    for row in others:
        if baseline in (row, best):
            own, sign = (best, -1) if row == baseline else (row, 1)
            to_best[row], differences[own] = _joined(
                to_best[row], differences[own], metric.loss(sign)
            )
    return to_best, differences


def _differences(
    samples: Mapping[Row, Sample], baseline: Row | None, prior: Prior | None
) -> dict[Row, Difference]:
    """With Holm's p-values, and intervals at the level where his steps end."""
    if baseline is None or baseline not in samples:
        return {}
    others, base = {row: own for row, own in samples.items() if row != baseline}, samples[baseline]
    raw = {r: p for r, own in others.items() if (p := difference(own, base, prior).p) is not None}
    p_values = dict(zip(raw, holm(list(raw.values())), strict=True))
    level = ALPHA / max(sum(p >= ALPHA for p in p_values.values()), 1)
    return {
        row: difference(own, base, prior, level)._replace(p=p_values.get(row))
        for row, own in others.items()
    }


def _joined(gap: Gap, other: Difference, sign: float) -> tuple[Gap, Difference]:
    """One pair has had both tests, so what either shows stands in both places.

    `sign` turns the difference into the gap.
    """
    assert other.interval
    assert other.p is not None
    assert gap.p_value
    near, far = sorted(sign * end for end in other.interval)
    low = max(near, gap.interval[0])
    p = gap.p_value() if near <= 0 < low else other.p
    first, second = sorted((sign * low, sign * far))
    return gap.from_low_end(low), Difference(other.mean, (first, second), p)
