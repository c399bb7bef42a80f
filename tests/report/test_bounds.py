"""Over simulated leaderboards, no interval is impossible and equal means have equal marks."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.report.simulated import World, bare_run
from uqbench.reporting.board import build_boards
from uqbench.reporting.metrics import BRIER, NLL, auroc_on

_CEILINGS = {"nll": np.inf, "brier": 2}  # the others are fractions


def simulated_board(random):
    """Rows are near perfect or wild, and some copy another's predictions exactly or nearly."""
    world = World(examples=random.choice([20, 60, 300]), seed_spread=random.choice([0, 0.1, 1.5]))
    examples, seeds = world.test_set(random), range(random.integers(2, 5))
    networks = {}
    for name in ["softmax", *"abcdefg"[: random.integers(1, 8)]]:
        if networks and random.random() < 0.4:
            copied = networks[random.choice(list(networks))]
            networks[name] = [network + random.choice([0, 1e-5]) for network in copied]
        else:
            skill = random.choice([-1, 0, 0, 0.05, 2, 4])
            networks[name] = [world.network(random) + skill for _ in seeds]
    (board,) = build_boards(
        bare_run(name, seed, world.predictions(examples, network))
        for name, by_seed in networks.items()
        for seed, network in enumerate(by_seed)
    )
    return board


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:  # the search for sample sizes is slow
        patch.setattr("uqbench.reporting.standings._needed_size", lambda *_: None)
        boards = [simulated_board(random) for _ in range(80)]
    return [(board, metric, cells) for board in boards for metric, cells in board.cells.items()]


def by_text(cells):
    groups = defaultdict(list)
    for cell in cells.values():
        groups[cell.text].append(cell)
    return groups


def test_no_interval_is_impossible(columns):
    for board, metric, cells in columns:
        ceiling, groups = _CEILINGS.get(metric.name, 1), by_text(cells)
        reach = {
            text: [bound for cell in group for bound in cell.estimate.interval]
            for text, group in groups.items()
        }
        baseline = reach[cells[board.baseline].text]
        for entry, cell in cells.items():
            low, high = cell.estimate.interval
            assert 0 <= low <= cell.estimate.mean + 1e-12
            assert cell.estimate.mean - 1e-12 <= high <= ceiling
            if entry is not board.baseline:
                # The baseline plus the difference is a possible value, as is the row less it.
                mean, (low, high), _ = cell.difference
                assert low - 1e-9 <= mean <= high + 1e-9
                assert max(baseline) + low >= -1e-9
                assert min(baseline) + high <= ceiling + 1e-9
                assert max(reach[cell.text]) - high >= -1e-9
                assert min(reach[cell.text]) - low <= ceiling + 1e-9


def test_one_pair_has_one_interval(columns):
    seen = Counter()
    for board, metric, cells in columns:
        baseline = cells[board.baseline]
        if baseline.standing == "best":
            pairs = [(cells[entry].gap, cells[entry].difference, 1) for entry in board.challengers]
        else:
            pairs = [(baseline.gap, cells[board.ranked(metric)[0]].difference, -1)]
        for gap, difference, sign in pairs:
            as_gap = sorted(sign * metric.loss(bound) for bound in difference.interval)
            assert as_gap == list(gap.interval)
            seen[sign] += 1
    assert min(seen[1], seen[-1]) > 50


def test_means_that_read_the_same_have_the_same_marks(columns):
    shared = 0
    for board, _, cells in columns:
        for text, group in by_text(cells).items():
            shared += len(group) > 1
            assert len({cell.standing for cell in group}) == 1
            verdicts = {cell.verdict for cell in group if cell.difference}
            assert len(verdicts) <= 1
            if text == cells[board.baseline].text:
                assert verdicts <= {"unclear"}
    assert shared > 200


def test_two_scattered_seeds_get_wide_intervals_that_are_still_possible():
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
        gap = board.cells[metric][wild].gap
        assert -0.5 < gap.interval[0] < gap.mean < largest / 2 < gap.interval[1] < largest
    assert board.cells[NLL][wild].gap.interval[1] > 2
