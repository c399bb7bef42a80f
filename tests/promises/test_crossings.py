"""Every pair of features works, or is refused by name.

A case builds one tiny model from a kind of data, a task, a builder and some options. It then puts
that model to every use, in a random order, and each use hands its model on to the next. The cases
form a covering array, so any two features meet in one of them unless `REFUSED` lists the two.
"""

import pickle
import random
from itertools import combinations, product
from pathlib import Path
from runpy import run_path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import uqbench
from tests.api.conftest import shared_onnx_registry  # noqa: F401
from tests.support import experiment
from uqbench.pipeline.evaluate import evaluate

KINDS = ("table", "text", "vectors", "series", "pixels", "folder")
TASKS = ("classes", "number")
BUILDERS = ("run", "choose", "wrap")
OPTIONS = ("tuning", "score", "calibrator", "costs", "groups", "time", "by")
USES = ("predict", "save", "pickle", "calibrate", "drift", "ship")
# What slow features cost, in the pairs that a case must cover to be worth them. A blend is tuned
# member by member, and its graph is large.
COSTS = {
    ("tuning",): 3,
    ("ship",): 3,
    ("choose",): 3,
    ("choose", "tuning"): 8,
    ("choose", "ship"): 20,
}

ARRAYS = ("vectors", "series", "pixels")
# The features that cannot go together, and what the message must say.
REFUSED = {
    ("number", "costs"): "metrics.costs is for classes",
    ("folder", "number"): "no option dataset.target",
    ("folder", "time"): "no option dataset.time",
    ("folder", "wrap"): "data= takes a DataFrame or arrays",
    **{(kind, "by"): "metrics.by names columns" for kind in (*ARRAYS, "folder")},
    ("wrap", "tuning"): "wrap does not take tune.trials",
    ("wrap", "score"): "wrap does not take score",
    ("wrap", "calibrator"): "wrap does not take calibrator",
    ("wrap", "ship"): "A wrapped object needs its own library",
    **{(kind, "wrap", "groups"): "has no column unit" for kind in ARRAYS},
    **{(kind, "wrap", "time"): "has no column day" for kind in ARRAYS},
}

ROWS, UNITS = 160, 40
pytestmark = pytest.mark.usefixtures("shared_onnx_registry")


def pairs_in(case):
    return set(map(frozenset, combinations(case, 2)))


def all_pairs():
    pairs = pairs_in([*KINDS, *TASKS, *BUILDERS, *OPTIONS, *USES])
    return pairs - pairs_in(KINDS) - pairs_in(TASKS) - pairs_in(BUILDERS)


def is_refused(case):
    return any(set(features) <= set(case) for features in REFUSED)


def covering_array():
    """Greedily add the case that covers the most pairs that have not met yet.

    A cheap option's absence counts as a feature too, so that no option can hide another's fault.
    """
    candidates, optional = {}, (*OPTIONS, "ship")
    for base in product(KINDS, TASKS, BUILDERS):
        for chosen in product((False, True), repeat=len(optional)):
            case = (*base, *(name for name, is_on in zip(optional, chosen, strict=True) if is_on))
            if not is_refused(case):
                case += tuple(use for use in USES[:-1] if not is_refused((*case, use)))
                absent = [f"no {name}" for name in optional if name not in case]
                candidates[case] = set(combinations((*case, *absent), 2))  # always in this order
    order = list(candidates)
    random.Random(0).shuffle(order)
    costs = {
        case: sum(cost for features, cost in COSTS.items() if set(features) <= set(case))
        for case in candidates
    }

    def gain(case):
        return len(candidates[case] & missing) - costs[case]

    cases, missing = [], set().union(*candidates.values())
    while missing:
        cases.append(max((case for case in order if candidates[case] & missing), key=gain))
        missing -= candidates[cases[-1]]
    return cases


CASES = covering_array()


class Sample(NamedTuple):
    inputs: object  # a DataFrame or an array
    answers: np.ndarray
    units: np.ndarray
    days: np.ndarray


def sample(case, seed):
    """Draw examples whose answer follows from one hidden number, which the inputs show."""
    generator = np.random.default_rng(seed)
    hidden = generator.normal(size=ROWS)
    noisy = hidden + 0.4 * generator.normal(size=ROWS)
    answers = np.where(noisy > 0.2, "high", "low") if "classes" in case else 10 + noisy
    units, days = UNITS * seed + generator.integers(UNITS, size=ROWS), ROWS * seed + np.arange(ROWS)

    shape = {"series": (2, 24), "pixels": (8, 8), "folder": (8, 8)}.get(case[0], (3,))
    inputs = generator.normal(size=(ROWS, *shape)) / 2 + hidden.reshape(-1, *[1] * len(shape))
    if case[0] in ("pixels", "folder"):
        inputs = (128 + 30 * inputs).clip(0, 255).astype(np.uint8)
    elif case[0] in ("table", "text"):
        words = np.array(["awful", "bad", "poor", "fair", "good", "great", "superb"])
        chosen = words[(3 + 1.5 * inputs).round().clip(0, 6).astype(int)]
        things = generator.choice([f"item{n}" for n in range(30)], ROWS)
        notes = [f"{' and '.join(row)} {thing}" for row, thing in zip(chosen, things, strict=True)]
        columns = {"note": notes} if "text" in case else {"a": inputs[:, 0], "b": inputs[:, 1]}
        inputs = pd.DataFrame(columns).assign(side=generator.choice(["left", "right"], ROWS))
        if "groups" in case:
            inputs["unit"] = [f"U{unit}" for unit in units]
        if "time" in case:
            inputs["day"] = (np.datetime64("2020-01-01") + days).astype(str)
    return Sample(inputs, answers, units, days)


def stored(case, examples, name):
    """Write labelled examples as a user would keep them, and return the path."""
    inputs, answers, units, days = examples
    if isinstance(inputs, pd.DataFrame):
        inputs.assign(y=answers).to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"
    if "folder" not in case:
        structure = {"groups": units} if "groups" in case else {}
        structure |= {"times": days} if "time" in case else {}
        np.savez(name, x=inputs, y=answers, **structure)
        return f"{name}.npz"
    for number, (pixels, unit) in enumerate(zip(inputs, units, strict=True)):
        folder = Path(name, answers[number] if "classes" in case else "all")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"unit{unit}_{number}.png")
    return name


def options_of(case):
    words = {
        "tuning": ["tune.trials=2"],
        "score": ["score=mahalanobis"],
        "calibrator": ["calibrator=temperature"],
        "costs": ["metrics.costs.missed=5", "metrics.costs.false_alarm=1"],
        "by": ["metrics.by=[side]"],
        "groups": ["dataset.group=unit"],
        "time": ["dataset.time=day"],
    }
    if "folder" in case:
        words["groups"] = [r"dataset.group='unit\d+'"]
    elif "wrap" not in case and case[0] not in ("table", "text"):
        words |= {"groups": [], "time": []}  # the file holds them
    return [word for name in case for word in words.get(name, ())]


def trained(case):
    """Return the model of `run` or of `choose`, and the options that tuning chose."""
    kind = {"table": "table", "text": "table", "folder": "image_folder"}.get(case[0], "arrays")
    words = [f"dataset={kind}", f"dataset.path={stored(case, sample(case, 0), 'train')}"]
    if "number" in case:
        words.append("dataset.target=y")
    elif kind == "table":
        words.append("dataset.label=y")
    if "text" in case:
        words += ["dataset.text=note", "backbone.name=tfidf"]
    elif case[0] in ("table", "vectors"):
        words += ["backbone.width=8", "backbone.depth=1"]
    else:
        words += ["backbone=cnn", "backbone.channels=4", "backbone.width=8", "backbone.depth=1"]
    words += [*options_of(case), "trainer.epochs=12", "trainer.lr=0.03", "trainer.average=0"]
    words += ["figures=false", "workers=1", "data_dir=data"]
    plain = "softmax" if "classes" in case else "gaussian"
    if "run" in case and "tuning" not in case:
        return evaluate(experiment(f"method={plain}", *words)).model, None
    if "run" in case:
        (run,) = uqbench.run(f"method={plain}", *words).runs
        model = run.load()
        return model, model.result.config["tune"].get("chosen")

    folder = "" if "classes" in case else "regression/"
    other = "forest" if case[0] in ("table", "text", "vectors") else "ddu"
    portfolio = {"_target_": "uqbench.methods.Blend", "ood_score": "neg_log_density"}
    members = [{f"/method@members.{plain}": plain}, {f"/method@members.{other}": folder + other}]
    portfolio |= {"name": "pair", "defaults": [*members, "_self_"], "folds": 2, "steps": 10}
    portfolio |= {"refit": [], "widest": {}}
    if other == "forest":
        portfolio |= {"members": {other: {"trees": 5, "leaf_size": 3}}, "refit": [other]}
        portfolio["ood_score"] = "unfamiliarity"
    Path("mine/method").mkdir(parents=True)
    Path("mine/method/pair.yaml").write_text(yaml.safe_dump(portfolio))
    choice = uqbench.choose("method=pair", *words, config_dir="mine")
    assert not any("failed" in reason for reason in choice.reasons)
    return choice.load(), choice.tuned


def wrapped(case):
    own, held_out = sample(case, 3), sample(case, 0)
    if "text" in case:
        encoder = make_column_transformer((TfidfVectorizer(), "note"))
    elif "table" in case:
        encoder = make_column_transformer((OneHotEncoder(), ["side"]), ("passthrough", ["a", "b"]))
    else:
        encoder = FunctionTransformer(row_means)
    learner = LogisticRegression(max_iter=1000) if "classes" in case else Ridge()
    fitted = make_pipeline(encoder, learner).fit(own.inputs, own.answers)
    data, answers = held_out.inputs, held_out.answers
    if isinstance(data, pd.DataFrame):
        data, answers = data.assign(y=answers), "y"
    elif "folder" in case:
        data = stored(case, held_out, "train")
    role = "label" if "classes" in case else "target"
    return uqbench.wrap(fitted, *options_of(case), data=data, **{role: answers})


def row_means(inputs):
    return np.asarray(inputs, float).reshape(len(inputs), -1).mean(axis=1, keepdims=True)


def central(result):
    return result.probs if hasattr(result, "probs") else result.mean


def check_predictions(case, model, path, examples):
    result = model.predict(path)
    assert len(result.to_frame()) == ROWS
    if "folder" in case:
        truth = np.array([name.partition("/")[0] for name in result.inputs])
    else:
        truth = examples.answers
    if "classes" in case:
        assert np.mean(result.classes == truth) > 0.7
    else:
        assert np.corrcoef(result.mean, truth)[0, 1] > 0.5
    assert ("mahalanobis" in result.scores) == ("score" in case)
    assert (getattr(result, "decisions", None) is not None) == ("costs" in case)


def check_shipped(case, model, path, examples):
    model.ship("shipped")
    inputs = examples.inputs
    rows = inputs.to_dict("records") if isinstance(inputs, pd.DataFrame) else inputs
    theirs = pd.DataFrame(run_path("shipped/predict.py")["predict"](rows))
    ours = model.predict(inputs).to_frame()
    columns = ["mean", "low", "high"] if "number" in case else ["prob_high", "prob_low"]
    np.testing.assert_allclose(theirs[columns], ours[columns], atol=1e-3)


def carry_out(case):
    if "wrap" in case:
        model = wrapped(case)
    else:
        model, tuned = trained(case)
        assert bool(tuned) == ("tuning" in case)
    record = model.record
    assert ("Temperature" in str(record.options)) == ("calibrator" in case)
    assert bool(record.split_by) == bool({"groups", "time"} & set(case)), record.split_by

    path = stored(case, examples := sample(case, 1), "new")
    expected = central(model.predict(path))
    uses = [use for use in USES if use in case]
    random.Random(" ".join(case)).shuffle(uses)
    for use in uses:
        if use == "predict":
            check_predictions(case, model, path, examples)
        elif use == "save":
            model = uqbench.load(model.save("saved"), trust_code="wrap" in case)
        elif use == "pickle":
            model = pickle.loads(pickle.dumps(model))
        elif use == "calibrate":
            model = model.calibrate(stored(case, sample(case, 2), "fresh"))
        elif use == "drift":
            assert model.drift(path).metrics
        else:
            check_shipped(case, model, path, examples)
        np.testing.assert_allclose(central(model.predict(path)), expected, atol=1e-6, err_msg=use)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(cli, monkeypatch):
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)


def test_each_pair_is_in_a_case_or_is_listed_as_refused():
    covered = set().union(*map(pairs_in, CASES))
    assert all_pairs() - covered == {frozenset(pair) for pair in REFUSED if len(pair) == 2}


@pytest.mark.filterwarnings("ignore::uqbench.serve.model.InputWarning")
@pytest.mark.parametrize(
    "case", CASES, ids=lambda case: "-".join(n for n in case if n not in USES[:-1])
)
def test_features_work_together(case):
    carry_out(case)


@pytest.mark.parametrize("pair", REFUSED, ids="-".join)
def test_a_pair_that_cannot_work_is_refused_by_name(pair):
    base = [
        next((name for name in pair if name in names), names[0])
        for names in (KINDS, TASKS, BUILDERS)
    ]
    with pytest.raises(uqbench.UserError, match=REFUSED[pair]):
        carry_out((*base, *(name for name in pair if name not in base)))
