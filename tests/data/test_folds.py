import numpy as np
import pandas as pd
import pytest

from tests.data.samples import birds, saved
from tests.support import QUICK, runs
from uqbench import UserError

TABLE = ("dataset=table", "dataset.path=a.csv", "dataset.label=kind", *QUICK)


@pytest.fixture
def table(read, tmp_path):
    def load(frame, **options):
        return read("table", saved(tmp_path / "a.csv", frame), label="kind", **options)

    return load


def ids(data):
    return {name: set(split.ids) for name, split in data.splits.items()}


def test_every_row_is_tested_once_and_scaled_by_its_own_folds_training_rows(table):
    frame = birds(120).assign(extra=np.random.default_rng(0).normal(size=120))
    folds = [table(frame, folds=4, fold=fold) for fold in range(4)]
    assert sorted(np.concatenate([data.splits["test"].ids for data in folds])) == list(range(120))
    for data in folds:
        assert sum(map(len, ids(data).values())) == len(set().union(*ids(data).values())) == 120
        assert np.ptp(np.bincount(data.splits["test"].labels)) <= 1
        assert len(data.splits["val"]) == 12
        column = data.splits["train"].inputs[:, data.input_names.index("extra")]
        assert column.mean() == pytest.approx(0, abs=1e-6)


def test_folds_keep_groups_whole(table):
    site = np.arange(120) // 5
    for fold in range(3):
        data = table(birds(120).assign(site=site), group="site", folds=3, fold=fold)
        sites = [set(site[split.ids]) for split in data.splits.values()]
        assert sum(map(len, sites)) == 24
        assert len(set(site[data.splits["test"].ids])) == 8


def test_folds_in_time_test_on_later_periods(table):
    for fold in range(3):
        found = ids(table(birds(120).assign(day=np.arange(120)), time="day", folds=3, fold=fold))
        assert found["test"] == set(range(60 + 20 * fold, 80 + 20 * fold))
        assert max(found["train"]) < min(found["val"]) <= max(found["cal"]) < min(found["test"])


def test_inner_folds_score_train_and_val_on_rows_that_no_fitting_sees(table):
    whole, scored = ids(table(birds(120))), []
    for fold in range(3):
        data = table(birds(120), evaluate="val", inner_fold=[fold, 3])
        seen = {row for split in data.seen.values() for row in split.ids}
        assert len(data.seen["val"]) > 0
        assert seen == (whole["train"] | whole["val"]) - ids(data)["val"]
        scored += ids(data)["val"]
    assert sorted(scored) == sorted(whole["train"] | whole["val"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fold": 1}, "add dataset.folds"),
        ({"folds": 3, "fold": 3}, "from 0 to 2"),
        ({"folds": 3, "fold": 0, "test_path": "a.csv"}, "a test set of their own"),
        ({"folds": 99, "fold": 98}, "too few"),
        ({"inner_fold": [0, 2]}, "evaluate=val"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(table, options, words):
    with pytest.raises(UserError, match=words):
        table(birds(60), **options)


@pytest.mark.parametrize(
    ("words", "title"),
    [(["dataset.folds=3"], "3 folds"), (["-m", "dataset.split_seed=0,1,2"], "3 splits")],
)
def test_folds_and_repeated_splits_form_one_leaderboard(cli, tmp_path, words, title):
    saved(tmp_path / "a.csv", birds(120))
    cli("method=softmax", *TABLE, *words)
    cli("method=logistic", *TABLE, *words)
    printed = cli("report").out
    assert printed.count("Leaderboard:") == 1
    assert title in printed
    board = pd.read_csv("outputs/report/leaderboard.csv").set_index("label")
    table = pd.read_csv("outputs/results.csv")
    assert board.nll.to_dict() == pytest.approx(table.groupby("method").nll.mean().to_dict())
    assert (board.nll_low < board.nll).all()
    assert set(board.splits) == {3}
    if "folds" in title:
        assert (
            sorted(run.record().fold for run in runs()) == sorted(table.fold) == [0, 0, 1, 1, 2, 2]
        )
        assert "Skipped" in cli(*runs()[0].record().command.split()[1:]).out


def test_a_row_that_lacks_a_fold_is_compared_only_on_those_it_has(cli, tmp_path):
    saved(tmp_path / "a.csv", birds(120))
    cli("method=softmax", *TABLE, "dataset.folds=3")
    cli("-m", "method=logistic", *TABLE, "dataset.folds=3", "dataset.fold=0,1", "report=true")
    board = pd.read_csv("outputs/report/leaderboard.csv")
    found = set(zip(board.label, board.splits, strict=True))
    assert found == {("softmax", 3), ("softmax", 2), ("logistic", 2)}


def test_copies_within_a_group_do_not_narrow_an_interval(cli, tmp_path):
    random = np.random.default_rng(0)
    kind = np.arange(300) % 2
    people = pd.DataFrame({"x": random.normal(kind), "kind": kind, "person": np.arange(300)})
    widths = []
    for copies in (1, 9):
        saved(tmp_path / "a.csv", people.loc[people.index.repeat(copies)])
        words = ("method=logistic", "method.c=1", "dataset.group=person", f"output_dir=o{copies}")
        cli("-m", *TABLE, *words, "seed=0,1", "report=true")
        (row,) = pd.read_csv(f"o{copies}/report/leaderboard.csv").itertuples()
        widths.append(row.nll_high - row.nll_low)
    assert widths[1] == pytest.approx(widths[0], rel=0.25)  # as independent rows, a third


def test_validation_ood_shares_no_group_or_period_with_the_test_ood(table):
    place = np.arange(240)
    frame = birds(240).assign(site=place // 12, day=place)
    name = frame.kind[0]
    for options, unit in (({"group": "site"}, place // 12), ({"time": "day"}, place)):
        data = table(frame, holdout=[name], **options)
        spare, tested = unit[data.val_ood["holdout"].ids], unit[data.splits["ood_holdout"].ids]
        assert len(spare) > 0
        assert not {*spare} & {*tested}
    assert spare.max() < tested.min()
    data = table(frame, holdout=[name], group="site", test_groups=list(range(10)))
    assert data.val_ood["holdout"].ids.min() >= 120


def test_with_few_groups_choose_leaves_each_out_in_turn(cli, tmp_path):
    saved(tmp_path / "a.csv", birds(120).assign(site=np.arange(120) // 30))
    words = ("dataset.group=site", "dataset.test_groups=[0]", "method=softmax", "tune.trials=0")
    cli("choose", "--single", *TABLE, *words, "hydra/launcher=basic")
    scored = [run.predictions("val").ids for run in runs() if run.record().evaluate == "val"]
    assert sorted(list({*ids // 30}) for ids in scored) == [[1], [2], [3]]
