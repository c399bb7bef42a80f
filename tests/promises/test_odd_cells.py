"""Odd cells where two features meet: gaps and categories, gaps and wrapped models, slips."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import uqbench
from tests.data.samples import answers, points
from uqbench import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def logistic(evaluated):
    def fit(frame, *overrides):
        return evaluated("method=logistic", *overrides, data=frame, label="y").model

    return fit


def test_a_new_gap_does_not_pass_for_a_rare_category(logistic):
    frame = answers().assign(shop=np.random.default_rng(0).choice(list("pqrstuvw"), 1000))
    result = logistic(frame, "dataset.max_categories=4").predict(frame[:50].assign(shop=None))
    assert result.is_ood.all()
    assert result.reasons[0].startswith("shop is empty")


def test_a_gap_is_tried_out_with_the_other_cells_as_they_were_given():
    random = np.random.default_rng(0)
    frame, code = points(1500), random.integers(8, size=1500)
    frame["zip"] = [f"0{1000 + k}" for k in code]
    labels = frame.a + 3 * (code % 2) + random.normal(size=1500) > 1.5
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["zip"]), (SimpleImputer(), ["a", "b", "c"])
    )
    fitted = make_pipeline(columns, LogisticRegression()).fit(frame[:1000], labels[:1000])
    model = uqbench.wrap(fitted, data=frame[1000:], label=labels[1000:])
    assert model.predict(frame[:200].assign(c=np.nan)).is_ood.mean() < 0.15


def test_a_bare_number_for_a_percentage_is_refused_in_a_numeric_column_too(logistic):
    frame = answers().assign(share=[f"{k % 60 + 20}%" for k in range(1000)])
    model = logistic(frame)
    assert len(model.predict(frame[:1].assign(share=0.45)).probs) == 1
    with pytest.raises(UserError, match="no % sign"):
        model.predict(frame[:1].assign(share=45))


def test_two_stray_quotes_in_a_csv_file_swallow_no_rows(logistic, tmp_path):
    model = logistic(answers()[["a", "y"]])
    (file := tmp_path / "q.csv").write_text('a,note\n1,"good\n2,bad\n3,fine 5"\n4,awful\n')
    with pytest.raises(UserError, match="row 2: it has an unclosed quote"):
        model.predict(file)
    file.write_text('a,note\n1,"12 Main Street\nSpringfield, IL"\n4,awful\n')
    assert len(model.predict(file).probs) == 2


def test_a_blend_that_one_slip_has_spoiled_is_not_chosen(cli):
    frame = points(700)
    frame["t"] = 50 + 2 * frame.a + frame.b + np.random.default_rng(1).normal(size=700)
    frame.loc[5, "t"] = 15  # too near to the others to stop the run
    options = "method=boosting,gp,table_network", "figures=false", "workers=1"
    choice = uqbench.choose(*options, data=frame[:500], target="t")
    standings = choice.leaderboard().set_index("label").crps_standing
    assert standings[choice.method] != "behind"
    result = choice.load().predict(frame[500:])
    assert np.mean(result.high - result.low) < 5  # the noise alone needs 3.3


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_good_linear_model_is_not_taken_to_know_its_fresh_rows(cli, capsys, has_classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(1300, 20))
    y = x @ random.normal(size=20) + random.normal(size=1300) / 2
    y, model = (y > 0, LogisticRegression()) if has_classes else (y, Ridge())
    answer = {"label" if has_classes else "target": y[1000:]}
    uqbench.wrap(model.fit(x[:1000], y[:1000]), data=x[1000:], **answer)
    assert "training rows" not in " ".join(capsys.readouterr().err.split())


def test_a_model_of_texts_that_gets_a_frame_is_told_what_to_give():
    frame = pd.DataFrame({"text": ["good box", "bad box"] * 20, "y": ["p", "n"] * 20})
    with pytest.raises(UserError, match="give them as a list or a Series"):
        uqbench.wrap(lambda texts: [[0.5, 0.5] for _ in texts], data=frame, label="y")
