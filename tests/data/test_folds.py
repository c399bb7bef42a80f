"""The one fold scheme, and the options that cross-validate a data set with it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import birds, saved
from tests.support import QUICK, experiment, runs
from uqbench import UserError
from uqbench.core.splitting import cross_fitting_folds, make_folds
from uqbench.reporting.board import leaderboard
from uqbench.reporting.metrics import NLL

TABLE = ("dataset=table", "dataset.path=a.csv", "dataset.label=kind", *QUICK)
METHODS = {"discriminant": ["method=discriminant"], "logistic": ["method=logistic", "method.c=1"]}


@pytest.fixture
def table(read, tmp_path):
    def load(frame, **options):
        return read("table", saved(tmp_path / "a.csv", frame), label="kind", **options)

    return load


def ids(data):
    return {name: set(split.ids) for name, split in data.splits.items()}


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("is_stratified", [False, True])
@pytest.mark.parametrize("group_size", [1, 5])
def test_folds_score_each_row_once_with_whole_groups_and_even_classes(
    seed, is_stratified, group_size
):
    groups = np.random.default_rng(0).permutation(np.arange(120) // group_size)
    labels = (groups % 4 == 0).astype(int)
    strata = labels if is_stratified else None
    folds = make_folds(120, 3, strata=strata, groups=groups * 7, seed=seed)
    assert sorted(np.concatenate([fold.scored for fold in folds])) == list(range(120))
    for train, scored in folds:
        assert (len(train), len(scored)) == (80, 40)
        assert not set(groups[train]) & set(groups[scored])
        if is_stratified:
            assert labels[scored].sum() == 10


def test_a_seed_keeps_giving_the_folds_that_stored_runs_rest_on():
    """NumPy's stream gives the order in which the rows are dealt out, or else each row's turn."""
    shuffled = np.random.default_rng(3).permutation(20)
    stratified = make_folds(20, 4, strata=np.zeros(20, int), seed=3)
    for index, plain in enumerate(make_folds(20, 4, seed=3)):
        assert set(stratified[index].scored) == set(shuffled[index::4])
        assert set(shuffled[plain.scored]) == set(range(index, 20, 4))


def test_the_other_split_is_asked_for_in_code_and_by_no_option():
    random = np.random.default_rng(0)
    machine = np.arange(450) // 15
    frame = pd.DataFrame(random.normal(size=(30, 4))[machine], columns=list("abcy"))
    frame = (frame + 0.1 * random.normal(size=frame.shape)).assign(id=[f"M{k}" for k in machine])
    by_machine = experiment(data=frame, target="y")
    at_random = replace(by_machine, dataset=by_machine.dataset.with_other_split())
    assert (by_machine.data().group_column, at_random.data().group_column) == ("id", "")
    assert at_random.key != by_machine.key
    assert "other_split" not in at_random.as_config()["dataset"]
    for option in ("other_split", "in_memory"):
        with pytest.raises(UserError, match=f"There is no option dataset.{option}"):
            experiment(f"+dataset.{option}=true", data=frame, target="y")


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
        split_ids = ids(
            table(birds(120).assign(day=np.arange(120)), time="day", folds=3, fold=fold)
        )
        assert split_ids["test"] == set(range(60 + 20 * fold, 80 + 20 * fold))
        assert (
            max(split_ids["train"])
            < min(split_ids["val"])
            <= max(split_ids["cal"])
            < min(split_ids["test"])
        )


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


@pytest.fixture(scope="module")
def on_folds(evaluated):
    """Return the results of two methods on each of three folds, by the method and the fold."""
    return {
        (method, fold): evaluated(
            *options, "dataset.folds=3", f"dataset.fold={fold}", data=birds(120), label="kind"
        )
        for method, options in METHODS.items()
        for fold in range(3)
    }


def assert_one_board_of_means(results, title):
    (board,) = leaderboard(results)
    assert title in board.title
    assert len(board.entries) == len(METHODS)
    for entry, cell in board.cells[NLL].items():
        nlls = [result.metrics["nll"] for result in results if result.record.method == entry.label]
        assert len(nlls) == len(entry.splits) == 3
        assert cell.estimate.mean == pytest.approx(np.mean(nlls))
        assert cell.estimate.interval[0] < cell.estimate.mean


def test_folds_form_one_leaderboard(on_folds):
    assert_one_board_of_means(list(on_folds.values()), "3 folds")


def test_repeated_splits_form_one_leaderboard(evaluated):
    results = [
        evaluated(*options, f"dataset.split_seed={seed}", data=birds(120), label="kind")
        for options in METHODS.values()
        for seed in range(3)
    ]
    assert_one_board_of_means(results, "3 splits")


def test_a_row_that_lacks_a_fold_is_compared_only_on_those_it_has(on_folds):
    boards = leaderboard(result for key, result in on_folds.items() if key != ("logistic", 2))
    compared = {(entry.label, len(entry.splits)) for board in boards for entry in board.entries}
    assert compared == {("discriminant", 3), ("discriminant", 2), ("logistic", 2)}


def test_the_command_runs_each_fold_once_and_prints_one_leaderboard(cli, tmp_path):
    saved(tmp_path / "a.csv", birds(120))
    printed = cli(*METHODS["logistic"], *TABLE, "dataset.folds=3").out
    assert printed.count("Leaderboard:") == 1
    assert "3 folds" in printed
    stored = sorted(run.record().fold for run in runs())
    assert stored == sorted(pd.read_csv("outputs/results.csv").fold) == [0, 1, 2]
    assert "Skipped" in cli(*runs()[0].record().command.split()[1:]).out


def test_copies_within_a_group_do_not_narrow_an_interval(evaluated):
    random = np.random.default_rng(0)
    kind = np.arange(300) % 2
    people = pd.DataFrame({"x": random.normal(kind), "kind": kind, "person": np.arange(300)})
    options = ("method=logistic", "method.c=1", "dataset.group=person")
    widths = []
    for copies in (1, 9):
        frame = people.loc[people.index.repeat(copies)]
        results = [evaluated(*options, f"seed={seed}", data=frame, label="kind") for seed in (0, 1)]
        (board,) = leaderboard(results)
        (cell,) = board.cells[NLL].values()
        low, high = cell.estimate.interval
        widths.append(high - low)
    assert widths[1] == pytest.approx(widths[0], rel=0.25)  # as independent rows, a third


def test_validation_ood_shares_no_group_or_period_with_the_test_ood(table):
    row = np.arange(240)
    frame = birds(240).assign(site=row // 12, day=row)
    name = frame.kind[0]
    for options, unit in (({"group": "site"}, row // 12), ({"time": "day"}, row)):
        data = table(frame, holdout=[name], **options)
        spare, tested = unit[data.val_ood["holdout"].ids], unit[data.splits["ood_holdout"].ids]
        assert len(spare) > 0
        assert not {*spare} & {*tested}
    assert spare.max() < tested.min()
    data = table(frame, holdout=[name], group="site", test_groups=list(range(10)))
    assert data.val_ood["holdout"].ids.min() >= 120


def test_with_few_groups_each_is_left_out_in_turn(table):
    frame = birds(120).assign(site=np.arange(120) // 30)
    options = {"group": "site", "test_groups": [0]}
    train = table(frame, val=0, cal=0, **options).splits["train"]
    of_a_bag = [train.ids[fold.scored] for fold in cross_fitting_folds(train, 8)]
    of_tuning = [
        table(frame, evaluate="val", inner_fold=[fold, 3], **options).splits["val"].ids
        for fold in range(3)
    ]
    for scored in (of_a_bag, of_tuning):
        assert sorted(list({*ids // 30}) for ids in scored) == [[1], [2], [3]]
