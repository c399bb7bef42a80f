"""A model can be pickled and copied, as joblib, Spark and web servers do, and needs no folder."""

import copy
import pickle
import shutil

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import uqbench
from tests.data.samples import answers
from tests.support import experiment, options
from uqbench.core.options import Options
from uqbench.engine.cache import FolderCache, MemoryCache
from uqbench.pipeline.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")

ROWS, NEW_ROWS = answers(100), answers(9, seed=1)
SMALL = ("trainer=smoke", "dataset.group=null", "dataset.time=null")
# What a copy holds does not depend on these sizes.
SCALE_NAMES = {
    "samples": 3,
    "members": 2,
    "epochs": 2,
    "random_features": 16,
    "k": 5,
    "flow_layers": 2,
}
SCALE_NAMES |= {"rounds": 5, "folds": 2, "trees": 5, "steps": 3}


def small_sizes(group, path="method"):
    """Yield the dotted names of a method's sizes, with small values."""
    for name, value in vars(group).items():
        if isinstance(value, Options):
            yield from small_sizes(value, f"{path}.{name}")
        elif name == "members" and isinstance(value, dict):
            for key, member in value.items():
                yield from small_sizes(member, f"{path}.members.{key}")
        elif name in SCALE_NAMES:
            yield f"{path}.{name}", SCALE_NAMES[name]


@pytest.fixture(scope="module")
def fit_model():
    cache = MemoryCache()

    def fit(*overrides, cache=cache, **data):
        asked = experiment(*SMALL, *overrides, **data)
        return evaluate(asked.with_options(dict(small_sizes(asked.method))), cache).model

    return fit


def assert_copies_answer_alike(model, rows):
    expected = model.predict(rows).to_frame()
    for clone in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_frame_equal(clone.predict(rows).to_frame(), expected, check_exact=True)


@pytest.mark.parametrize("method", options("method"))
def test_every_classifier_answers_the_same_as_a_copy(fit_model, method):
    assert_copies_answer_alike(fit_model(f"method={method}", data=ROWS, label="y"), NEW_ROWS)


@pytest.mark.parametrize("method", options("method", "regression"))
def test_every_regressor_answers_the_same_as_a_copy(fit_model, method):
    rows = ROWS.assign(y=ROWS.a + ROWS.b * ROWS.c)
    assert_copies_answer_alike(fit_model(f"method={method}", data=rows, target="y"), NEW_ROWS)


@pytest.mark.parametrize("overrides", ["method=ddu backbone=resffn", "method=sngp score=density"])
def test_a_loaded_model_can_be_pickled_twice_and_saved_again(fit_model, tmp_path, overrides):
    model = fit_model(*overrides.split(), data=ROWS, label="y")
    loaded = uqbench.load(model.save(tmp_path / "first"))
    shutil.rmtree(tmp_path / "first")
    twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(loaded))))
    again = uqbench.load(twice.save(tmp_path / "again"))
    assert_frame_equal(again.predict(NEW_ROWS).to_frame(), model.predict(NEW_ROWS).to_frame())


def test_a_model_of_texts_outlives_the_files_of_its_encoder(fit_model, tmp_path, monkeypatch):
    words = np.where(ROWS.y == "yes", "good film", "dull film")
    rows = ROWS.assign(note=[f"{word} number {row % 7}" for row, word in enumerate(words)])
    cache = FolderCache(tmp_path / "cache")
    text = ("method=logistic", "dataset.text=note", "backbone.name=tfidf")
    model = fit_model(*text, cache=cache, data=rows, label="y")
    expected, pickled = model.predict(rows).probs, pickle.dumps(model)
    loaded = uqbench.load(model.save(tmp_path / "saved"))
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "saved")
    monkeypatch.setattr("uqbench.engine.text_stem._latest_encoder", {})

    assert_copies_answer_alike(loaded, rows)
    for number, survivor in enumerate([pickle.loads(pickled), loaded]):
        again = uqbench.load(survivor.save(tmp_path / f"again{number}"))
        np.testing.assert_array_equal(again.predict(rows).probs, expected)
