"""The typed thresholds against the plain data that releases stored."""

import numpy as np
import pytest
import torch

from tests.support import ROOT
from uqbench.runtime.mondrian import unique_rows
from uqbench.runtime.thresholds import ConformalSets, OODFlag, Thresholds


def test_the_thresholds_of_every_release_are_written_back_as_they_were_stored():
    keys = set()
    for file in (ROOT / "tests" / "release").rglob("model.pt"):
        stored = torch.load(file, weights_only=True)["thresholds"]
        written = Thresholds.from_dict(stored).to_dict()
        stored = stored or {}
        implied = {"empty_sets": True} if "lac" in stored else {}  # the first release lacks it
        assert written == implied | stored, file
        keys |= stored.keys()
    assert {"lac", "reach", "within", "defer", "costs", "by", "floor", "ood", "unfamiliar"} < keys


def test_a_threshold_of_zero_is_kept_and_applied():
    thresholds = Thresholds(alpha=0.1, sets=ConformalSets(0.0), ood=OODFlag(0.05, 0.0), ceiling=0.0)
    assert Thresholds.from_dict(thresholds.to_dict()) == thresholds
    is_ood = thresholds.ood.predict({"unfamiliarity": np.array([0.0, 0.1])}, "entropy")
    assert is_ood.tolist() == [False, True]


def test_a_row_takes_the_threshold_of_its_combination_or_the_largest_of_its_groups():
    sets = ConformalSets(0.5, by_group={"0=0": 0.1, "1=0": 0.2, "1=1": 0.9, "0=0,1=1": 0.3})
    groups = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    probs = 1 - np.tile([0.15, 0.25, 0.45, 0.85], (4, 1))
    assert sets.predict(probs, groups).sum(axis=1).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("shape", [(0, 2), (1, 1), (500, 3), (50, 40)])
def test_combinations_of_groups_are_numpys_unique_rows(shape):
    groups = np.random.default_rng(0).integers(7, size=shape)
    combinations, inverse = unique_rows(groups)
    np.testing.assert_array_equal(combinations, np.unique(groups, axis=0))
    np.testing.assert_array_equal(combinations[inverse], groups)
