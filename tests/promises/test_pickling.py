"""A loaded model can be pickled, as joblib, Spark and web servers do, and then answers the same."""

import pickle

import numpy as np
import pytest

import uqbench
from tests.data.samples import answers
from tests.support import fewer, job, options, task
from uqbench.core.method import Blueprint


@pytest.mark.parametrize(
    "more", ["blend", "bag", "ddu backbone=resffn", "sngp", "softmax score=density"]
)
def test_a_loaded_model_answers_the_same_after_pickling(fitted, more):
    method, *overrides = more.split()
    run = fitted(answers(120), method, *overrides, *fewer(f"method={method}"), "trainer=smoke")
    model, new = uqbench.load(run.path), answers(9, seed=1)
    once = pickle.loads(pickle.dumps(model))
    twice = pickle.loads(pickle.dumps(once))
    assert twice.predict(new).to_frame().equals(model.predict(new).to_frame())
    assert np.array_equal(
        uqbench.load(twice.save("again")).predict(new).probs, model.predict(new).probs
    )


def test_every_method_builds_a_predictor_that_pickles():
    for name in options("method"):
        asked = job(f"method={name}", "dataset=two_moons")
        predictor = asked.method.rebuild(Blueprint(task(), asked.backbone, n_val=0))
        assert (
            pickle.loads(pickle.dumps(predictor)).state_dict().keys()
            == predictor.state_dict().keys()
        )
