"""The tests for drift: their false alarms, their power, and their p-values."""

import numpy as np
import pytest
from scipy.stats import fisher_exact

from uqbench.core.histograms import Histogram, Variable
from uqbench.metrics.two_sample import compare


def table(random, rows):
    return [
        Variable("normal", random.normal(size=rows)),
        Variable("mostly zero", random.lognormal(size=rows) * (random.random(rows) < 0.05)),
        Variable(
            "gaps", np.where(random.random(rows) < 0.2, np.nan, random.integers(9, size=rows))
        ),
        Variable("kind", random.choice(3, rows, p=[0.7, 0.29, 0.01]), ["a", "b", "c"]),
        Variable("flag", random.integers(2, size=rows), ["no", "yes"]),
    ]


def changes(old, new, size=1):
    pairs = []
    for before, now in zip(map(Histogram.of, old), new, strict=True):
        pairs.append((before, before.emptied().plus(now.values)))
    return compare(pairs, size)


@pytest.mark.parametrize(("trained", "later"), [(100, 30), (100, 2000), (2000, 100), (1000, 1000)])
def test_false_alarms_are_rare(trained, later):
    random = np.random.default_rng(0)
    alarms = [changes(table(random, trained), table(random, later))[0].moved for _ in range(150)]
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    ("column", "alter", "event"),
    [
        (0, lambda values: values + 0.4, ""),
        (1, lambda values: 0 * values, "0"),
        (1, lambda values: 60 * values, "is "),
        (2, np.nan_to_num, ""),
        (3, lambda values: values % 2 * 2, "is "),
    ],
)
def test_only_the_column_that_changed_is_named(column, alter, event):
    random = np.random.default_rng(0)
    old, new = table(random, 3000), table(random, 500)
    new[column] = new[column]._replace(values=alter(new[column].values))
    (change,) = (change for change in changes(old, new) if change.moved)
    assert change.name == old[column].name
    assert event in change.event


def test_p_and_the_effect_match_their_definitions():
    old, new = (
        Variable("x", np.repeat([0, 1], counts), ["a", "b"]) for counts in ([70, 30], [22, 28])
    )
    (change,) = changes([old], [new])
    assert change.p == pytest.approx(2 * fisher_exact([[70, 30], [22, 28]], "greater").pvalue)
    assert change.effect == pytest.approx(2 * (np.arcsin(0.7**0.5) - np.arcsin(0.44**0.5)))


def test_a_trifle_among_many_rows_is_no_drift():
    percentiles = np.arange(400_000) % 100
    old, new = (Variable("x", (percentiles < k).astype(int), ["a", "b"]) for k in (50, 52))
    (change,) = changes([old], [new])
    assert change.p < 1e-9
    assert not change.moved


def test_rows_in_groups_raise_no_more_false_alarms():
    random = np.random.default_rng(0)

    def grouped(count):
        return [column._replace(values=column.values.repeat(10)) for column in table(random, count)]

    pairs = [(grouped(60), grouped(40)) for _ in range(100)]
    assert np.mean([changes(*pair, size=10)[0].moved for pair in pairs]) <= 0.05
    assert np.mean([changes(*pair)[0].moved for pair in pairs]) > 0.5
