"""Error rates of the standings, with seeds as the only noise. `pytest -s` prints them."""

import math
import os

import numpy as np
import pytest

from uqbench.reporting.metrics import NLL, auroc_on
from uqbench.reporting.standings import SampleSize, gaps_to_best
from uqbench.reporting.statistics import Sample, VariancePrior

DRAWS = 300 * int(os.environ.get("UQBENCH_DRAWS", "1"))
AT_MOST = 0.05 + 2 * math.sqrt(0.05 * 0.95 / DRAWS)
DEVIATIONS = {
    "equal": lambda random, rows: np.ones(rows),
    "unequal": lambda random, rows: random.lognormal(0, 1, rows),
    "one noisy": lambda random, rows: np.where(np.arange(rows) == 0, 5, 1),
}


def sample(values, examples=None):
    """Return a sample of these seeds. `examples` are [N] terms that all the seeds share."""
    terms = {} if examples is None else {"known": np.tile(examples, (len(values), 1))}
    return Sample(tuple(range(len(values))), np.array(values, float), terms)


def standings(rows, margin):
    samples = list(map(sample, rows))
    best, *order = np.argsort(rows.mean(axis=1))
    gaps = gaps_to_best(
        samples[best], [samples[row] for row in order], NLL, margin, VariancePrior.fit(samples)
    )
    return {best: "best"} | {row: gap.standing for row, gap in zip(order, gaps, strict=True)}


def share(title, rows, seeds, kind, behind_by, margin, outcome):
    random, hits = np.random.default_rng(0), 0
    for _ in range(DRAWS):
        noise = DEVIATIONS[kind](random, rows)[:, None] * random.normal(size=(rows, seeds))
        hits += outcome(standings(1000 + noise + np.reshape(behind_by, (-1, 1)), margin))
    print(f"\n{title}, {rows} rows, {seeds} seeds, {kind}: {hits / DRAWS:.1%}")
    return hits / DRAWS


@pytest.fixture(autouse=True)
def _without_needed_sizes(request, monkeypatch):
    if "rows" in request.fixturenames:  # they take most of a simulation's time
        monkeypatch.setattr("uqbench.reporting.standings._needed_size", lambda *_: None)


@pytest.mark.parametrize("kind", DEVIATIONS)
@pytest.mark.parametrize(("rows", "seeds"), [(6, 3), (18, 3), (6, 5)])
def test_equal_rows_are_rarely_called_behind(rows, seeds, kind):
    rate = share(
        "Any behind", rows, seeds, kind, 0, 1e-9, lambda result: "behind" in result.values()
    )
    assert rate < AT_MOST


@pytest.mark.parametrize("kind", DEVIATIONS)
@pytest.mark.parametrize(("rows", "margin"), [(6, 3), (6, 15), (18, 6)])
def test_a_row_that_is_a_full_margin_behind_is_rarely_called_tied(rows, margin, kind):
    behind_by = [margin, 0] + [3 * margin] * (rows - 2)  # with one leader, it gains nothing by luck
    rate = share("Tied", rows, 3, kind, behind_by, margin, lambda result: result[0] == "tied")
    assert rate < AT_MOST


@pytest.mark.parametrize("leaders", [1, 17])
@pytest.mark.parametrize("rows", [18])
def test_a_gap_of_six_deviations_is_found(rows, leaders):
    behind_by = 6 * (np.arange(rows) >= leaders)
    title = f"Found behind {leaders}"
    assert (
        share(title, rows, 3, "equal", behind_by, 1e-9, lambda result: result[17] == "behind") > 0.6
    )


def test_a_tie_needs_evidence_and_noise_is_no_tie():
    best = sample([0.300, 0.301, 0.302])
    others = [sample([0.303, 0.304, 0.305]), sample([0.2, 0.31, 0.4]), sample([0.35, 0.351, 0.352])]
    assert [gap.standing for gap in gaps_to_best(best, others, NLL, 0.01, None)] == [
        "tied",
        "unsettled",
        "behind",
    ]
    assert gaps_to_best(best, others, NLL, 0.1, None)[2].standing == "tied"


def test_one_wild_row_does_not_blur_the_quiet_ones():
    quiet = [sample(0.3 + row / 1e4 + np.array([0, 1, 2]) / 1e3) for row in range(6)]
    prior = VariancePrior.fit([*quiet, sample([1, 3, 5])])
    assert {gap.standing for gap in gaps_to_best(quiet[0], quiet[1:], NLL, 0.01, prior)} == {"tied"}


def test_two_scattered_seeds_are_behind_a_perfect_row_but_not_behind_a_fair_one():
    examples, poor = np.zeros(2000), sample([0.03, 0.3], np.zeros(2000))
    for best, standing in (([1, 1], "behind"), ([0.8, 0.81], "unsettled")):
        gaps = gaps_to_best(sample(best, examples), [poor] * 17, auroc_on("ood_far"), 0.01, None)
        assert {gap.standing for gap in gaps} == {standing}


def test_the_needed_size_names_the_noise_that_matters():
    """A t test needs about (2 sd / gap)^2 seeds, or as many times the examples."""
    steady, examples = np.full(3, 0.3), np.tile([-1.0, 1.0], 200)
    (gap,) = gaps_to_best(sample(steady), [sample([0.28, 0.35, 0.42])], NLL, 0.01, None)
    assert gap.needed == SampleSize(seeds=15, data_factor=None)
    (gap,) = gaps_to_best(
        sample(steady, 0 * examples), [sample(steady + 0.05, examples)], NLL, 0.01, None
    )
    assert gap.needed == SampleSize(seeds=None, data_factor=5)
    assert str(gap.needed) == "about 5 times the test data"
