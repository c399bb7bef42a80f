"""Raters' votes in tables and arrays, from the file to the leaderboard."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import entropy, spearmanr

import uqbench
from tests.data.samples import saved
from tests.support import QUICK, notices, runs
from uqbench import UserError

COLUMNS = ["n_owl", "n_cat", "n_dog"]  # not in the order of the classes
BY_CLASS = ["n_cat", "n_dog", "n_owl"]


def rated(n_rows=400, seed=0, most_raters=9):
    """Return points that raters have called cat, dog or owl, with the majority as the label."""
    generator = np.random.default_rng(seed)
    points = generator.normal(size=(n_rows, 3)).round(3)
    n_raters = generator.integers(5, most_raters + 1, n_rows)
    votes = generator.multinomial(n_raters, softmax(2 * points, axis=1))
    frame = pd.DataFrame(points, columns=list("abc"))
    frame[BY_CLASS] = votes
    return frame.assign(raters=n_raters, y=np.array(["cat", "dog", "owl"])[votes.argmax(axis=1)])


@pytest.fixture
def table(read, tmp_path):
    def load(frame, **options):
        return read("table", saved(tmp_path / "t.csv", frame), **{"label": "y"} | options)

    return load


def test_a_tables_votes_are_no_inputs_and_follow_their_rows(table):
    frame = rated()
    frame.loc[:4, "y"] = None
    frame.loc[5:30, [*COLUMNS, "raters"]] = None
    data = table(frame, votes=COLUMNS)
    assert data.input_names == ("a", "b", "c")
    assert not notices(data, "leak")
    for split in data.splits.values():
        assert np.array_equal(split.votes, frame.loc[split.ids, BY_CLASS].fillna(0))

    test = table(frame, votes=COLUMNS, holdout=["dog"]).splits["test"]
    assert np.array_equal(test.votes, frame.loc[test.ids, ["n_cat", "n_owl"]].fillna(0))


def test_only_the_test_file_need_be_rated(table, tmp_path):
    later = rated(90, seed=1)
    test_path = str(saved(tmp_path / "later.csv", later))
    data = table(rated()[["a", "b", "c", "y"]], votes=COLUMNS, test_path=test_path)
    assert data.splits["train"].votes is None
    assert np.array_equal(data.splits["test"].votes, later[BY_CLASS])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"votes": COLUMNS[:2]}, "names 2 columns, but needs one for each of the classes"),
        ({}, {"votes": ["n_cat", "n_cat", "n_dog"]}, "must name different columns"),
        ({}, {"votes": ["n_cat", "n_bat", "n_dog"]}, "has no column n_bat"),
        ({}, {"label": None, "target": "a"}, "needs dataset.label"),
        ({"n_cat": 0.5}, {}, "column n_cat: '0.5' is no count"),
        ({"n_dog": -1}, {}, "column n_dog: '-1' is no count"),
    ],
)
def test_bad_votes_name_the_cause(table, change, options, message):
    with pytest.raises(UserError, match=message):
        table(rated().assign(**change), **{"votes": COLUMNS} | options)


@pytest.mark.parametrize("case", ["majority", "with their sum", "five raters", "two classes"])
def test_votes_among_the_inputs_are_pointed_out(table, case):
    frame, columns = rated(most_raters=5 if case == "five raters" else 9), BY_CLASS
    if case == "two classes":
        frame = frame.assign(n_dog=frame.n_dog + frame.pop("n_owl"))
        frame["y"], columns = np.where(frame.n_cat > frame.n_dog, "cat", "dog"), BY_CLASS[:2]
    elif case != "majority":  # the label is the truth, which the raters often miss
        frame["y"] = (
            frame[list("abc")] + np.random.default_rng(1).normal(0, 0.5, (400, 3))
        ).idxmax(axis=1)
    if case != "with their sum":
        del frame["raters"]
    (warning,) = notices(table(frame), "leak")
    assert warning.fields["option"] == f"'dataset.votes=[{','.join(columns)}]'"


def test_counts_that_merely_go_with_the_class_are_not_taken_for_votes(table):
    generator, kind = np.random.default_rng(0), np.arange(600) % 3
    words = generator.poisson(1 + 3 * np.eye(3)[kind])
    assert not notices(table(pd.DataFrame(words, columns=list("abc")).assign(y=kind)), "leak")


def test_arrays_take_counts_also_for_the_test_set_alone(read, tmp_path):
    frame, file = rated(), tmp_path / "rated.npz"
    x, y, votes = frame[list("abc")].to_numpy(), frame.y.to_numpy(str), frame[BY_CLASS].to_numpy()
    np.savez(file, x=x, y=y, soft_labels=votes.astype(float))
    for split in read("arrays", file).splits.values():
        assert np.array_equal(split.votes, votes[split.ids])

    np.savez(
        file, x=x[:300], y=y[:300], x_test=x[300:], y_test=y[300:], soft_labels_test=votes[300:]
    )
    splits = read("arrays", file).splits
    assert splits["train"].votes is None
    assert np.array_equal(splits["test"].votes, votes[300:])

    np.savez(tmp_path / "later.npz", x=x[300:], y=y[300:], soft_labels=votes[300:])
    np.savez(file, x=x[:300], y=y[:300])
    test = read("arrays", file, test_path=str(tmp_path / "later.npz")).splits["test"]
    assert np.array_equal(test.votes, votes[300:])


def test_unrated_rows_count_in_no_figure_of_the_votes(evaluated):
    frame = rated()
    frame.loc[::3, [*COLUMNS, "raters"]] = None
    result = evaluated(
        "method=logistic", f"dataset.votes=[{','.join(COLUMNS)}]", data=frame, label="y"
    )
    test = result.predictions["test"]
    is_rated = test.ids % 3 > 0
    shares = test.votes[is_rated] / test.votes[is_rated].sum(axis=1, keepdims=True)
    assert result.metrics["kl_from_truth"] == pytest.approx(
        entropy(shares, test.probs[is_rated], axis=1).mean()
    )
    assert not test.is_ambiguous[~is_rated].any()
    assert 0.4 < result.metrics["spearman_with_raters"] < result.metrics["spearman_ceiling"] + 0.1


def test_the_leaderboard_shows_the_agreement_beside_its_ceiling(cli, no_figure_files):
    saved(Path("t.csv"), rated())
    data = "dataset=table", "dataset.path=t.csv", "dataset.label=y"
    sweep = "method=softmax,dropout", "seed=0,1", "workers=1", "report=true", *QUICK
    shown = cli("-m", *data, f"dataset.votes=[{','.join(COLUMNS)}]", *sweep).out
    assert "with_raters" in shown
    assert "Agreement with raters" in Path("outputs/report/index.html").read_text("utf-8")

    board = pd.read_csv("outputs/report/leaderboard.csv", index_col="label")
    for run in runs():
        record, test = run.record(), run.predictions("test")
        score = test.scores["entropy" if record.method == "softmax" else "expected_entropy"]
        expected = spearmanr(score, entropy(np.sort(test.votes), axis=1).round(9)).statistic
        assert record.metrics["spearman_with_raters"] == pytest.approx(expected)
        row = board.loc[record.method]
        assert (
            row.spearman_with_raters_low < row.spearman_with_raters < row.spearman_with_raters_high
        )
        assert row.spearman_ceiling == pytest.approx(record.metrics["spearman_ceiling"], abs=1e-4)
    assert "spearman_ceiling_standing" not in board


def test_a_wrapped_model_is_measured_against_the_raters_even_with_a_further_class():
    frame = rated()
    probs = softmax(2 * frame[list("abc")].assign(d=-3).to_numpy(), axis=1)
    columns = ["p_cat", "p_dog", "p_owl", "p_yak"]
    frame[columns] = probs
    votes = f"dataset.votes=[{','.join(COLUMNS)}]"
    metrics = uqbench.wrap(None, votes, data=frame, label="y", predictions=columns).result.metrics
    assert metrics["spearman_with_raters"] == pytest.approx(metrics["spearman_ceiling"], abs=0.12)
