"""A table's layout and profile are typed in memory, and lose nothing as plain data."""

import json
import pickle

import numpy as np
import pytest

from tests.data.samples import birds
from tests.support import experiment
from uqbench.core.histograms import Variable
from uqbench.core.profile import Profile
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import sheet_from_dicts

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def plan():
    frame = birds().assign(mass=birds().mass.mask(np.arange(60) % 7 == 0))
    return experiment("method=logistic", data=frame, label="kind")


@pytest.fixture(scope="module")
def data(plan):
    return plan.data()


@pytest.fixture(scope="module")
def profile(plan, data):
    return plan.dataset.fit_profile(data)


def through_json(plain):
    return json.loads(json.dumps(plain))


def test_a_layout_and_a_profile_come_back_from_json(data, profile):
    layout = data.task.layout
    assert Layout.restore(through_json(layout.as_plain_data())) == layout
    assert profile.residuals
    assert Profile.restore(through_json(profile.as_plain_data())) == profile


def test_a_pickled_layout_holds_no_cell_that_it_has_read(data):
    layout = data.task.layout
    sheet = sheet_from_dicts({"site": "BAY", "length": 41.0, "mass": 3000.0}, "The input")
    inputs = layout.read(sheet).inputs
    content = pickle.dumps(layout)
    assert b"BAY" not in content
    np.testing.assert_array_equal(pickle.loads(content).read(sheet).inputs, inputs)


def test_a_value_is_far_once_it_is_a_whole_range_outside_the_training_range(data, profile):
    lengths = data.splits["train"].raw.numbers["length"]
    limit = lengths.max() + np.ptp(lengths)

    def warnings(length):
        site = Variable("site", np.zeros(1, int), ["bay"])
        return profile.warn_of_far_values([site, Variable("length", np.array([length]))], [0])

    assert not warnings(limit - 0.01)
    (warning,) = warnings(limit + 0.01)
    assert (warning.code, warning.fields["columns"]) == ("far_inputs", ["length"])
