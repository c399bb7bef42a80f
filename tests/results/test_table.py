"""The labels and the swept options in results.csv."""

import shutil
from pathlib import Path

import pandas as pd

import uqbench
from tests.report.simulated import store_runs
from tests.support import QUICK, runs
from uqbench.results.store import Store


def table():
    return pd.read_csv("outputs/results.csv", keep_default_na=False)


def test_rows_have_their_leaderboards_label_and_each_swept_option(cli):
    common = "dataset=two_moons", "workers=1", *QUICK
    cli("method=ddu", *common)
    assert table().label.tolist() == ["ddu"]
    assert "trainer.lr" not in table()

    default = runs()[0].config()["trainer"]["lr"]
    results = uqbench.run("method=ddu,softmax", f"trainer.lr={default},5e-1", "seed=0,1", *common)
    stored = table().set_index("path").loc[results.table.path]
    assert list(table().columns) == list(results.table.columns)
    assert list(table().columns[4:8]) == ["seed", "label", "trainer.lr", "accuracy"]
    assert stored.label.tolist() == results.table.label.tolist()
    assert set(stored.label) == set(results.leaderboard().label)
    for _, row in stored.iterrows():
        assert row["trainer.lr"] in (default, 0.5)
        assert row.label == f"{row.method} lr={row['trainer.lr']}"


def test_labels_follow_the_runs_that_come_and_go(cli):
    store = Store(Path("outputs"))
    store_runs(store.root, "ddu", [0], dataset="other")
    store_runs(store.root, "ddu", [0])
    (added,) = store_runs(store.root, "ddu", [0], lr=9, overrides=["trainer.lr=9", "trainer=long"])
    store.refresh_table()
    assert sorted(table()[["label", "trainer", "trainer.lr"]].to_numpy().tolist()) == [
        ["ddu", "", ""],
        ["ddu lr=0.1", "", "0.1"],
        ["ddu lr=9", "long", "9"],
    ]
    shutil.rmtree(added.path)
    store.refresh_table()
    assert table().label.tolist() == ["ddu", "ddu"]
    assert "trainer.lr" not in table()
