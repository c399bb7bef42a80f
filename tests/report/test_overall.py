"""Gains and mean ranks over several data sets."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import overall_rankings
from uqbench.reporting.render.comparisons import ranks_plot
from uqbench.reporting.split_metrics import SplitMetrics
from uqbench.results.labels import Label

RANDOM = np.random.default_rng(0)
NLL = {"softmax": RANDOM.uniform(0.1, 1, 9)}
NLL["new"] = NLL["softmax"] * RANDOM.uniform(0.6, 1.1, 9)
AUROC = {label: RANDOM.uniform(0.5, 1, 9) for label in NLL}


def split_metrics(dataset, label, values):
    """Return a row's metrics on the data set of this number, whose size grows with it."""
    return SplitMetrics(f"set{dataset}", "", 10 * dataset, Label((label,)), values)


def rankings(*further):
    results = [
        split_metrics(k, label, {"accuracy": 0.9, "nll": nll, "auroc": AUROC[label][k]})
        for label in NLL
        for k, nll in enumerate(NLL[label])
    ]
    return {ranking.goal: ranking for ranking in overall_rankings([*results, *further], Margins())}


def test_a_gain_in_loss_is_a_geometric_mean_with_students_interval():
    gain = rankings()["probabilities"].gain("new", "softmax")
    ratios = NLL["new"] / NLL["softmax"]
    high, low = 100 - 100 * np.exp(stats.ttest_1samp(np.log(ratios), 0).confidence_interval())
    assert gain[:4] == pytest.approx(
        (100 - 100 * stats.gmean(ratios), low, high, np.mean(ratios < 1))
    )


def test_a_gain_in_auroc_is_in_points():
    gain = rankings()["ood"].gain("new", "softmax")
    ends = stats.ttest_rel(100 * AUROC["new"], 100 * AUROC["softmax"]).confidence_interval()
    assert gain[:4] == pytest.approx(
        (np.mean(ends), *ends, np.mean(AUROC["new"] > AUROC["softmax"]))
    )


@pytest.mark.parametrize(("count", "rank"), [(4, None), (6, (6 * 1 + 3 * 3) / 9)])
def test_a_row_ranks_last_where_it_is_missing_or_is_left_out(count, rank):
    best = [split_metrics(k, "some", {"accuracy": 1, "nll": 0}) for k in range(count)]
    ranking = rankings(*best)["probabilities"]
    assert {row.label: row.rank for row in ranking.rows}.get("some") == pytest.approx(rank)
    assert ranking.left_out == (["some"] if rank is None else [])
    assert all(np.isfinite(row.gain.mean) for row in ranking.rows if row.gain)


def test_a_data_set_that_no_ranked_row_has_seen_changes_no_rank():
    alone = split_metrics(9, "blend", {"accuracy": 1, "nll": 0.1})
    ranking, without = rankings(alone)["probabilities"], rankings()["probabilities"]
    assert ranking.left_out == ["blend"]
    assert (ranking.datasets, ranking.rows) == (without.datasets, without.rows)


def test_a_card_shows_the_users_own_row_although_published_ones_rank_higher():
    results = [
        split_metrics(k, f"row{place}", {"accuracy": 0.9, "nll": 0.1 * place})
        for place in range(1, 10)
        for k in range(3)
    ]
    results[-3:] = [replace(split, cells={"nll": None}) for split in results[-3:]]  # the user's
    (ranking,) = overall_rankings(results, Margins())
    plot = ranks_plot(ranking, in_a_card=True)
    assert [series.label for series in plot.series] == [f"row{k}" for k in (1, 2, 3, 4, 5, 9)]
    assert plot.caption == "6 of 9 methods, with yours beside the best."


def test_two_losses_under_the_margin_tie_and_the_key_says_so():
    results = [
        split_metrics(k, label, {"accuracy": 1, "nll": nll})
        for label, nll in {"softmax": 0.008, "new": 0.002}.items()
        for k in range(3)
    ]
    (ranking,) = overall_rankings(results, Margins())
    assert ranking.gain("new", "softmax")[:4] == (0, 0, 0, 0.5)
    assert "too small to matter count as a tie" in ranking.table.terms["Gain over softmax"]


def test_the_winner_is_named_for_each_size_of_data_set():
    small = [
        split_metrics(k, "small", {"accuracy": 1, "nll": 0.01 if k < 3 else 9}) for k in range(9)
    ]
    rows = rankings(*small)["probabilities"].by_size.rows
    assert [row[1] for row in rows] == ["0 to 20", "30 to 50", "60 to 80"]
    assert [row[2].startswith("small (1.0)") for row in rows] == [True, False, False]


def test_a_gain_in_auroc_on_two_data_sets_stays_within_a_hundred_points():
    aurocs = {"softmax": (0.1, 0.9), "new": (1.0, 0.8)}
    results = [
        split_metrics(k, label, {"accuracy": 0.9, "nll": 0.1, "auroc": values[k]})
        for label, values in aurocs.items()
        for k in (0, 1)
    ]
    _, detection = overall_rankings(results, Margins())
    assert detection.gain("new", "softmax")[:3] == pytest.approx((40, -100, 100))


def test_the_rows_that_are_surely_behind_are_named():
    poor = [split_metrics(k, "poor", {"accuracy": 0.5, "nll": 2}) for k in range(9)]
    ranking = rankings(*poor)["probabilities"]
    assert ranking.headline.startswith("new has the best mean rank")
    assert ranking.losers == "Clearly behind: poor."
    assert ranking.rivals.startswith("Too close")


def test_the_last_line_of_a_ranking_says_whether_the_lead_is_clear():
    def lead(nll):
        further = [split_metrics(k, "third", {"accuracy": 0.9, "nll": nll}) for k in range(9)]
        return rankings(*further)["probabilities"].lead

    assert rankings()["ood"].lead == "That may be luck."
    assert lead(2) == "1 other is clearly behind."
    assert lead(0) == "All others are clearly behind."
