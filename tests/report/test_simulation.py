"""The error rates of whole leaderboards, over many draws of seeds and test sets.

`pytest -s` prints them, and UQBENCH_DRAWS=10 makes ten times as many draws.
"""

import math
import os

import numpy as np
import pytest

from tests.report.simulated import World, bare_run
from uqbench.reporting.board import build_boards
from uqbench.reporting.metrics import ECE

WORLDS = {
    "examples matter most": World(seed_spread=0.0),
    "both matter": World(seed_spread=0.1),
    "seeds matter most": World(seed_spread=0.4),
}


@pytest.fixture(autouse=True)
def _without_needed_sizes(monkeypatch):
    """Skip the search for sample sizes: it takes much of a simulation's time, and moves no rate."""
    monkeypatch.setattr("uqbench.reporting.standings._needed_size", lambda *_: None)


def boards(world, skills, draws, shared=False):
    """Yield the cells of simulated leaderboards, by metric and label, with three seeds a method.

    Methods that share their networks differ only by a little luck of their own.
    """
    random = np.random.default_rng(0)
    for _ in range(draws * int(os.environ.get("UQBENCH_DRAWS", "1"))):
        test_set, runs = world.test_set(random), []
        for seed in range(3):
            common = world.network(random)
            for method, skill in skills.items():
                network = world.network(random)
                predictions = world.predictions(
                    test_set, common + network / 10 if shared else network, skill
                )
                runs.append(bare_run(method, seed, predictions, f"seed{seed}" if shared else None))
        (board,) = build_boards(runs)
        yield {
            metric.name: {entry.label: cell for entry, cell in cells.items()}
            for metric, cells in board.cells.items()
        }


def rates(title, drawn, outcome):
    shares = {m: float(np.mean([outcome(board[m], m) for board in drawn])) for m in drawn[0]}
    print(f"\n{title}:", ", ".join(f"{name} {share:.1%}" for name, share in shares.items()))
    return shares


def assert_at_most_five_percent(shares, drawn):
    """Assert that no rate is over 5% by more than the sampling error of this many draws."""
    error = math.sqrt(0.05 * 0.95 / len(drawn))
    assert max(shares.values()) < 0.05 + 3 * error
    assert np.mean(list(shares.values())) < 0.05


@pytest.mark.parametrize("name", WORLDS)
def test_intervals_cover_and_identical_methods_are_rarely_called_different(name):
    drawn = list(boards(WORLDS[name], {"softmax": 0, "twin": 0}, 250))
    # The mean over all draws is the truth, to within a fifteenth of one draw's error.
    truth = {m: np.mean([c.estimate.mean for b in drawn for c in b[m].values()]) for m in drawn[0]}

    def covers(cells, metric):
        intervals = [cell.estimate.interval for cell in cells.values()]
        return np.mean([low <= truth[metric] <= high for low, high in intervals])

    coverage = rates(f"Coverage, {name}", drawn, covers)
    assert coverage.pop("ece") > 0.93  # its intervals err wide
    assert coverage.pop("aurc") > 0.9  # it is skewed over seeds
    assert all(0.93 < share < 0.99 for share in coverage.values())
    false = rates("Called different", drawn, lambda cells, _: cells["twin"].verdict != "unclear")
    assert_at_most_five_percent(false, drawn)


def test_the_luckiest_of_eight_identical_methods_leaves_none_behind():
    skills = dict.fromkeys(["softmax", *"abcdefg"], 0)
    drawn = list(boards(WORLDS["seeds matter most"], skills, 60))
    behind = rates(
        "Any behind", drawn, lambda cells, _: any(c.standing == "behind" for c in cells.values())
    )
    flagged = rates(
        "Any differs from the baseline",
        drawn,
        lambda cells, _: any(cell.verdict in ("better", "worse") for cell in cells.values()),
    )
    assert_at_most_five_percent(behind, drawn)
    assert_at_most_five_percent(flagged, drawn)


@pytest.mark.parametrize(("skill", "shared"), [(0.5, False), (0.08, True)])
def test_a_planted_difference_is_found(skill, shared):
    """On shared networks it is smaller than the spread of seeds, so only pairing can find it."""
    drawn = list(boards(WORLDS["both matter"], {"softmax": 0, "planted": skill}, 60, shared))
    power = rates(
        f"Found at skill {skill}",
        drawn,
        lambda cells, _: (
            cells["planted"].verdict == "better" and cells["softmax"].standing == "behind"
        ),
    )
    assert min(power["nll"], power["auroc_far"]) > 0.8


def test_planted_miscalibration_is_found():
    """A method whose logits are a quarter of the size is as accurate, but underconfident."""
    world, random = WORLDS["both matter"], np.random.default_rng(0)
    verdicts = []
    for _ in range(20):
        test_set = world.test_set(random)
        runs = [
            bare_run(method, seed, world.predictions(test_set, world.network(random), 0, scale))
            for method, scale in {"softmax": 1, "timid": 0.25}.items()
            for seed in range(3)
        ]
        (board,) = build_boards(runs)
        verdicts.append(board.cells[ECE][board.challengers[0]].verdict)
    assert verdicts.count("worse") >= 18


def test_identical_methods_on_shared_networks_are_rarely_called_different():
    drawn = list(boards(WORLDS["both matter"], {"softmax": 0, "twin": 0}, 150, shared=True))
    false = rates("Called different", drawn, lambda cells, _: cells["twin"].verdict != "unclear")
    assert_at_most_five_percent(false, drawn)
