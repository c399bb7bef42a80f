"""The figures that compare rows spend their room on what there is to see."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from tests.report.simulated import simulate
from uqbench.figures.examples import plane_maps
from uqbench.metrics.calibration import reliability
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import leaderboard
from uqbench.reporting.curves import mean_curves
from uqbench.reporting.render.comparisons import board_comparisons
from uqbench.reporting.render.galleries import paper_panels
from uqbench.reporting.render.row_styles import row_styles


def plots(results):
    (board,) = leaderboard(results)
    curves = {entry: mean_curves(entry) for entry in board.entries}
    comparisons = board_comparisons(board, curves, row_styles(board, "board"))
    return {plot.name: plot for comparison in comparisons for plot in comparison.plots}


@pytest.mark.parametrize("skill", [0, 1])
def test_deferral_curves_leave_the_axis_early_even_for_accurate_models(skill):
    plot = plots(simulate("softmax", skill=skill) + simulate("other", skill=skill + 0.1))[
        "deferral"
    ]
    for series in plot.series:
        is_lifted = plot.y.position(series.y) > 0.02
        assert plot.x.position(series.x[is_lifted.argmax()]) < 0.5


def test_the_bars_of_active_learning_stand_apart_in_their_own_colours_and_range():
    results = []
    for lr in (0.1, 0.2, 0.3):
        for seed, result in enumerate(simulate("softmax", (0, 1), lr=lr)):
            options = result.record.options | {"active": {"budget": 30}}
            rounds = [{"labels": n, "accuracy": 0.9 + seed / 20, "nll": seed} for n in (10, 20, 30)]
            record = result.record.model_copy(update={"options": options})
            results.append(replace(result, record=record, rounds=rounds))
    lines = plots(results)["active-accuracy"].series
    assert len({line.style.colour for line in lines}) == len({line.x[0] for line in lines}) == 3
    assert np.max([line.interval for line in lines]) == 1


def test_a_reliability_diagram_joins_its_sparse_bins_and_keeps_its_totals():
    confidence = np.repeat([0.35, 0.45, 0.55, 0.75, 0.85, 0.95], [1, 2, 9, 20, 64, 4])
    is_wrong = np.arange(100) % 4 == 0
    stated, observed, shares = reliability(confidence, is_wrong, 10).merged(0.1)
    assert shares == pytest.approx([0.12, 0.2, 0.68])
    assert (shares @ stated, shares @ observed) == pytest.approx((confidence.mean(), 0.75))


def test_the_labels_that_reach_a_level_are_never_fewer_than_those_of_the_first_round():
    results = []
    for seed, result in enumerate(simulate("softmax")):
        options = result.record.options | {"active": {"budget": 30}}
        rounds = [{"labels": n, "accuracy": (n + 10 * seed) / 50, "nll": 1} for n in (10, 20, 30)]
        record = result.record.model_copy(update={"options": options})
        results.append(replace(result, record=record, rounds=rounds))
    ((*_, labels),) = rounds_table(*leaderboard(results)).rows
    assert labels == "20.0 (10.0 to 30.0)"


def test_a_papers_reliability_diagram_and_histograms_show_the_predictions():
    (result,) = simulate("softmax", [0], bins=4)
    (board,) = leaderboard([result])
    diagrams, histograms = paper_panels(board, board.entries, row_styles(board, "board"))

    test = result.predictions["test"]
    observed, stated = calibration_curve(test.correct, test.confidence, n_bins=4)
    (line,) = diagrams.plots[0].series
    np.testing.assert_allclose([line.x, line.y], [stated, observed], rtol=1e-5)

    for outline, split in zip(histograms.plots[0].series, ("test", "ood_far"), strict=True):
        scores = result.predictions[split].scores["entropy"]
        inner_edges, shares = outline.x[2:-2:2], outline.y[1:-1:2]
        below = [(scores < edge).mean() for edge in inner_edges]
        np.testing.assert_allclose(shares.cumsum(), [*below, 1], atol=1e-9)


def test_a_map_says_which_score_is_the_ood_score():
    line, plane = np.linspace(0, 1, 4), np.linspace(0, 1, 16).reshape(4, 4)
    arrays = dict.fromkeys(("grid_x", "grid_y"), line) | {
        "grid_class": plane.round(),
        "grid_confidence": plane,
        "grid_score_entropy": plane,
        "near_limits": np.array([[0, 1], [0, 1]]),
        "points": np.eye(2),
        "point_labels": np.arange(2),
    }
    titles = [axes.get_title() for axes in plane_maps(arrays, ("a", "b"), "entropy").axes]
    assert "entropy (the OOD score)" in titles
