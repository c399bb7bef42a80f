"""Testing on a later period, on other sites and on other files."""

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import birds, saved
from tests.support import QUICK, experiment, only_run
from uqbench import UserError

DAYS = np.random.default_rng(0).permutation(np.arange(120) // 3)  # three rows a day, shuffled
DATES = pd.Timestamp("2023-12-10") + pd.to_timedelta(DAYS, "D")


@pytest.fixture
def table(read, tmp_path):
    def load(frame, **options):
        return read("table", saved(tmp_path / "a.csv", frame), label="kind", **options)

    return load


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        *(DATES.strftime(form) for form in ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y %H:%M")),
    ],
)
def test_a_split_in_time_keeps_its_order_and_whole_days(table, times):
    data = table(birds(120).assign(when=times), time="when")
    days = {name: set(DAYS[split.ids]) for name, split in data.splits.items()}
    wanted = {"train": range(24), "val": range(24, 28), "cal": range(28, 32), "test": range(32, 40)}
    assert days == {name: set(span) for name, span in wanted.items()}
    assert data.splits["test"].inputs[:, data.input_names.index("when")] == pytest.approx(3**0.5)
    plain = table(birds(120).assign(when=times), time="when", time_as_input=False)
    assert "when" not in plain.input_names


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["01/02/2024", "02/01/2024", "03/01/2024"], "day or with the month"),
        (["2024-01-01", "soon", "2024-01-03"], "'soon' cannot be read"),
        (["2024-01-01", "", "2024-01-03"], "row 3: the time column when is empty"),
        (["2024-01-01"] * 3, "too few times"),
    ],
)
def test_times_that_give_no_order_are_refused(table, times, words):
    with pytest.raises(UserError, match=words):
        table(birds().assign(when=times * 20), time="when")


@pytest.mark.parametrize("sites", [4, 20])
def test_the_chosen_groups_and_no_others_are_tested(table, sites):
    site = np.arange(240) // (240 // sites)
    frame = birds(240).assign(site=[f"Site {number}" for number in site])
    data = table(frame, group="site", test_groups=["site 1"])
    seen = {name: set(site[split.ids]) for name, split in data.splits.items()}
    assert list(data.splits["test"].ids) == list(np.flatnonzero(site == 1))
    assert all(seen[name] and 1 not in seen[name] for name in ("train", "val", "cal"))
    shares_groups = bool(seen["train"] & seen["val"])
    assert shares_groups == (sites == 4)
    counts = [note.fields["count"] for note in data.notes if note.code == "few_training_groups"]
    assert counts == ([3] if shares_groups else [])


def test_a_test_file_is_read_by_the_training_layout_and_changes_nothing_else(table, tmp_path):
    later = birds(9).assign(length=lambda frame: frame["length"] + 100).iloc[:, ::-1]
    later["kind"] = ["GULL", "tern", "skua", "", *later["kind"][4:]]
    file = saved(tmp_path / "b.csv", later)
    data = table(birds(), test_path=str(file), holdout=["skua"])
    test = data.splits["test"]
    assert (list(test.ids), list(test.labels)) == ([0, 1, 4, 6, 7], [0, 1, 1, 0, 1])
    assert test.inputs[:, data.input_names.index("length")].min() > 10
    assert sum(len(data.splits[name]) for name in ("train", "val", "cal")) == 40
    file.unlink()
    blind = table(birds(), test_path=str(file), holdout=["skua"], evaluate="val")
    assert blind.training_fingerprint == data.training_fingerprint


def test_the_id_knows_of_a_test_file_but_not_its_path():
    common = ("dataset=table", "dataset.path=a.csv", "dataset.label=y")
    changes = (
        "dataset.test_path=b.csv",
        "dataset.test_path=c.csv",
        "+dataset.shifted.x=b.csv",
        "seed=0",
    )
    first, second, shifted, plain = (
        experiment(*common, change).key.config_id for change in changes
    )
    assert first == second != shifted == plain


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"test_groups": ["Bay"]}, "add dataset.group"),
        ({"group": "site", "test_groups": ["Cape"]}, "has: bay"),
        ({"group": "site", "test_groups": ["Bay", "Île", "Côte"]}, "none to train on"),
        ({"group": "site", "test_groups": ["Bay"], "test_path": "b.csv"}, "Keep one"),
        ({"test_path": "b.csv"}, "has the classes gulls, "),
        ({"shifted": {"x": "absent.csv"}}, "does not exist"),
    ],
)
def test_a_mistake_names_its_cause(table, cli, tmp_path, options, words):
    saved(tmp_path / "b.csv", birds().assign(kind=lambda frame: frame["kind"] + "s"))
    with pytest.raises(UserError, match=words):
        table(birds(), **options)


def test_a_further_test_set_gets_accuracy_and_coverage(cli, tmp_path):
    saved(tmp_path / "a.csv", birds(300))
    later = saved(tmp_path / "b.csv", birds(90).assign(mass=lambda frame: frame["mass"] + 700))
    data = (
        "dataset=table",
        "dataset.path=a.csv",
        "dataset.label=kind",
        "+dataset.shifted.heavy=b.csv",
    )
    printed = cli("method=logistic", *data, *QUICK).out
    result, truth = uqbench.load(only_run().path).predict(later), birds(90)["kind"].to_numpy()
    is_true = np.array(result.class_names) == truth[:, None]
    stored = {row.metric: row.value for row in only_run().metrics() if row.split == "shifted_heavy"}
    assert stored["accuracy"] == pytest.approx((result.classes == truth).mean())
    assert stored["lac_coverage"] == pytest.approx(result.conformal_sets[is_true].mean())
    assert stored["lac_coverage"] < 0.8
    (line,) = (line for line in printed.splitlines() if line.startswith("heavy"))
    assert f"{stored['lac_coverage']:.4f}" in line
