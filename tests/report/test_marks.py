"""No mark may disagree with its interval or its test."""

from collections import Counter

import numpy as np
import pytest

from uqbench.reporting.metrics import NLL, auroc_on
from uqbench.reporting.standings import Ranges, compare_rows
from uqbench.reporting.statistics import Sample, VariancePrior, estimate


def column(random, metric):
    rows, seeds = random.integers(2, 12), random.integers(2, 6)
    losses = random.choice([0, 0, 0.3, 1, 3], (rows, 1)) - 4 * metric.is_fraction
    noise = random.lognormal(-2, 1, (rows, 1)) * random.normal(size=(rows, seeds))
    values = 1 / (1 + np.exp(losses + noise)) if metric.is_fraction else np.exp(losses + noise)
    terms = 0.01 * random.normal(size=(rows, seeds, 30))
    return {k: Sample(tuple(range(seeds)), values[k], {"known": terms[k]}) for k in range(rows)}


@pytest.mark.parametrize(("metric", "margin"), [(NLL, 0.3), (auroc_on("ood_far"), 0.01)])
def test_marks_follow_from_the_intervals_and_both_tests_agree(metric, margin, monkeypatch):
    monkeypatch.setattr("uqbench.reporting.standings._needed_size", lambda *_: None)
    random, seen = np.random.default_rng(0), Counter()
    for _ in range(300):
        samples = column(random, metric)
        own = {row: estimate(each, metric.is_fraction).interval for row, each in samples.items()}
        prior, ranges = VariancePrior.fit(samples.values()), Ranges(metric.limits(2), own)
        gaps, differences = compare_rows(metric, samples, 0, margin, prior, ranges)
        best = next(row for row, gap in gaps.items() if gap.interval == (0, 0))
        for row, gap in gaps.items():
            low, high = gap.interval
            assert low <= gap.mean <= high
            drawn = "tied" if high <= margin else "behind" if low > 0 else "unsettled"
            looks_best = metric.text(samples[row].mean) == metric.text(samples[best].mean)
            assert gap.standing == ("best" if looks_best else drawn)
            seen[gap.standing] += 1
            if row != best and 0 in (row, best):
                assert (differences[row or best].p < 0.05) == (low > 0)
        for mean, (low, high), p in differences.values():
            assert low <= mean <= high
            assert (p < 0.05) == (low > 0 or high < 0)
            seen[p < 0.05] += 1
    assert len(seen) == 6
    assert min(seen.values()) > 20
