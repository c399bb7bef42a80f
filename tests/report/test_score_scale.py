import numpy as np
import pytest

from uqbench.figures.charts import ScoreScale
from uqbench.figures.plots import Axis


@pytest.mark.parametrize(
    ("centre", "spread", "outlier"),
    [(-284, 0.3, 30), (-284, 0.3, -283), (0.9995, 1e-4, 1), (0, 1, 1e6), (5000, 0.05, 9000)],
)
def test_each_tick_reads_as_its_own_place(centre, spread, outlier):
    typical = centre + spread * np.linspace(-1, 1, 101)
    everything = np.append(typical, outlier)
    scale = ScoreScale(typical, everything)
    ends = scale.forward(np.array([everything.min(), everything.max()]))
    places, step = np.linspace(*ends, 8, retstep=True)

    read = np.array([float(scale.tick_text(place)) for place in places])

    assert np.abs(scale.forward(read) - places).max() < step / 2


@pytest.mark.parametrize(
    ("axis", "texts"),
    [
        (Axis("", 0, 1), "0 0.2 0.4 0.6 0.8 1"),
        (Axis("", -0.31, 0.21), "-0.3 -0.2 -0.1 0 0.1 0.2"),
        (Axis("", 0.06, 3, is_log=True), "0.1 0.2 0.5 1 2"),
        (Axis("", 0.002, 300, is_log=True), "0.01 0.1 1 10 100"),
        (Axis("", -0.004, 0.09, linear_width=0.005), "0 0.005 0.05"),
        (Axis("", -0.3, 30, linear_width=0.01), "-0.1 0 0.1 1 10"),
    ],
)
def test_ticks_are_round_and_within_the_axis(axis, texts):
    assert " ".join(map(axis.text, axis.ticks(6))) == texts


def test_ticks_that_are_far_apart_keep_three_digits():
    scores = np.linspace(0, 1, 11)
    assert ScoreScale(scores, scores).tick_text(1 / 3) == "0.333"
