"""The intervals and tests, beside SciPy's and beside the jackknife."""

import numpy as np
import pytest
from scipy import stats

from tests.report.simulated import World, measure
from uqbench.core.roles import Role
from uqbench.metrics.multiple_testing import holm
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.metrics.settings import MetricSettings
from uqbench.reporting.measures import average
from uqbench.reporting.metrics import AURC, ECE, NLL, auroc_on
from uqbench.reporting.standings import gaps_to_best
from uqbench.reporting.statistics import Sample, difference, estimate
from uqbench.reporting.tasks.classification import set_measures

pytestmark = pytest.mark.quick

FIRST, SECOND = np.array([0.81, 0.86, 0.83, 0.9]), np.array([0.8, 0.83, 0.82, 0.86])


def over_seeds(values, network=None):
    return Sample(
        tuple(range(len(values))), np.array(values), {}, frozenset([network] if network else [])
    )


def over_examples(correct):
    terms = np.array([correct, correct], float)
    return Sample((0, 1), terms.mean(axis=1), {"known": terms})


@pytest.mark.parametrize("network", [None, "shared"])
def test_with_seed_variance_alone_it_is_the_paired_or_welch_t_test(network):
    result = difference(over_seeds(FIRST, network), over_seeds(SECOND, network))
    test = (
        stats.ttest_rel(FIRST, SECOND)
        if network
        else stats.ttest_ind(FIRST, SECOND, equal_var=False)
    )
    assert result.p == pytest.approx(test.pvalue)
    assert result.interval == pytest.approx(tuple(test.confidence_interval()))


def test_with_example_variance_alone_it_is_the_t_test_paired_by_example():
    first, second = np.random.default_rng(0).random((2, 200)) < [[0.9], [0.8]]
    expected = stats.ttest_rel(first.astype(float), second.astype(float)).pvalue
    assert difference(over_examples(first), over_examples(second)).p == pytest.approx(expected)


@pytest.mark.parametrize("right", [0, 290, 300])
def test_an_accuracy_that_all_seeds_agree_on_has_wilsons_interval(right):
    interval = estimate(over_examples(np.arange(300) < right), is_fraction=True).interval
    wilson = stats.binomtest(right, 300).proportion_ci(method="wilson")
    assert interval == pytest.approx(tuple(wilson), abs=3e-4)


@pytest.mark.parametrize("values", [[0.5], [0.5, np.inf]])
def test_one_seed_or_an_infinite_value_gives_no_interval_and_no_test(values):
    assert estimate(over_seeds(values), is_fraction=False).interval is None
    assert difference(over_seeds(values), over_seeds(SECOND)).p is None


def test_rounding_between_methods_that_share_a_network_is_no_difference():
    assert difference(over_seeds(FIRST + 1e-9, "n"), over_seeds(FIRST, "n")).p == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_standings_are_corrected_for_every_pair_that_could_have_been_chosen():
    spread = np.array([-1.0, 0, 1])
    best, last = over_seeds(spread), over_seeds(spread + 4.3)
    assert 0.05 / 10 < difference(best, last).p < 0.05 / 4
    assert gaps_to_best(best, [last], NLL, 0.01, None)[0].standing == "behind"
    others = [last, *[over_seeds(spread + 0.3)] * 3]
    assert gaps_to_best(best, others, NLL, 0.01, None)[0].standing == "unsettled"


def test_conformal_terms_allow_for_the_luck_of_the_cal_split():
    random, drawn = np.random.default_rng(0), []

    def outputs(count):
        probs = random.dirichlet(np.full(5, 0.5), count)
        labels = (probs.cumsum(axis=1) < random.random((count, 1))).sum(axis=1)
        return ClassificationOutputs(Role.TEST, np.log(probs), labels, np.arange(count), {})

    for _ in range(300):
        settings = MetricSettings(bins=15, alpha=0.1, risk=0, false_alarm_rate=0.1)
        measures = set_measures(outputs(2000), "known", outputs(300), settings)
        drawn.append([(m.value, sum(t.var() / len(t) for t in m.terms.values())) for m in measures])
    values, variances = np.moveaxis(drawn, 2, 0)
    assert variances.mean(axis=0) == pytest.approx(values.var(axis=0), rel=0.3)


def test_example_terms_agree_with_the_jackknife():
    world, random = World(examples=150), np.random.default_rng(1)
    known, far = world.predictions(world.test_set(random), world.network(random), -0.5).values()
    known.scores["entropy"] = known.scores["entropy"].round(1)  # with ties
    near = ClassificationOutputs(
        far.role, far.log_probs, far.labels, far.ids, {"entropy": far.scores["entropy"] - 1}
    )

    def measured(rows):
        scores = {"entropy": known.scores["entropy"][rows]}
        part = ClassificationOutputs(
            known.role, known.log_probs[rows], known.labels[rows], known.ids[rows], scores
        )
        measures = measure(part, {"ood_far": far, "ood_near": near}, 3)
        aurocs = [measures[auroc_on("ood_far")], measures[auroc_on("ood_near")]]
        return measures | {"mean": average(aurocs)}

    rows = np.arange(len(known))
    left_out = [measured(np.delete(rows, row)) for row in rows]
    for metric, (_, terms, _) in measured(rows).items():
        influence = -(len(rows) - 1) * np.array([measures[metric].value for measures in left_out])
        error = np.std(influence - terms["known"]) / np.std(influence)
        # These two are not means of their terms, so they agree to first order only.
        assert error < (0.15 if metric in (AURC, ECE) else 1e-6), metric
