"""Intervals stay within the values that a metric, or a gap in it, can have."""

import numpy as np

from tests.report.simulated import World, bare_run
from uqbench.reporting.board import build_boards
from uqbench.reporting.metrics import BRIER, NLL, auroc_on


def test_two_scattered_seeds_give_no_impossible_interval():
    world, random = World(), np.random.default_rng(0)
    examples = world.test_set(random)
    skills = {"softmax": (0.5, 0.6), "wild": (-3, 1)}
    (board,) = build_boards(
        bare_run(name, seed, world.predictions(examples, world.network(random), skill))
        for name, by_seed in skills.items()
        for seed, skill in enumerate(by_seed)
    )
    (wild,) = board.challengers
    for metric, largest in ((auroc_on("ood_far"), 1), (BRIER, 2)):
        cell = board.cells[metric][wild]
        assert sorted(map(metric.loss, cell.difference.interval)) == list(cell.gap.interval)
        assert -largest <= cell.gap.interval[0] < cell.gap.mean < cell.gap.interval[1] == largest
        assert cell.estimate.interval[1] <= largest
    assert board.cells[NLL][wild].gap.interval[1] > 2
