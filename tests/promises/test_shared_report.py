"""A report names columns, and quotes no cell unless it is asked to."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import saved
from tests.support import QUICK, only_run
from uqbench.results.choice import ChoiceRecord, read_choice
from uqbench.results.store import Store
from uqbench.system.notice import Notice

TABLE = ("method=logistic", "dataset=table", "dataset.path=t.csv", "dataset.label=y", *QUICK)
TABLE += ("dataset.test=0.4", "report=true")


@pytest.fixture(autouse=True)
def _without_figure_files(monkeypatch):
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)


def visits(rows=1500):
    """Return a table in which one doctor's labels are noise."""
    random = np.random.default_rng(0)
    doctors = random.choice([f"{name}@example.org" for name in ("ann", "bob", "eve")], rows)
    frame = pd.DataFrame({"a": random.normal(size=rows).round(4), "doctor": doctors})
    noise = np.where(doctors == "bob@example.org", 20, 0.3) * random.normal(size=rows)
    return frame.assign(y=np.where(3 * frame.a + noise > 0, "yes", "no"))


def page():
    return Path("outputs/report/index.html").read_text(encoding="utf-8")


def test_the_weakest_slice_is_told_by_its_column_unless_its_value_is_asked_for(cli):
    saved(Path("t.csv"), visits())
    assert "doctor is bob@example.org" in " ".join(cli(*TABLE).out.split())
    assert "in a slice of the column doctor" in page()
    assert "example.org" not in page()
    cli(*TABLE, "examples=true")
    assert "where doctor is bob@example.org" in page()
    cli(*TABLE, "metrics.by=[doctor]")
    assert "bob@example.org" in page()


def test_a_slice_of_a_number_or_beside_other_groups_shows_no_value(cli):
    frame = visits()
    frame["dose"] = np.where(frame.pop("doctor") == "bob@example.org", 731.25, 113.75)
    saved(Path("t.csv"), frame.assign(ward=np.tile(["east", "west"], 750)))
    cli(*TABLE, "metrics.by=[ward]")
    assert "in a slice of the column dose" in page()
    assert not any(value in page() for value in ("731.25", "113.75"))


def test_a_notice_is_withheld_in_any_words_and_after_new_thresholds(cli, monkeypatch):
    notice = Notice("odd_doctor", "One doctor is odd", quoting=": it is hush.")
    assert pickle.loads(pickle.dumps(notice)).finding == "One doctor is odd"
    monkeypatch.setattr("uqbench.pipeline.evaluate.diagnose", lambda *_: [notice])
    saved(Path("t.csv"), visits(300))
    for level in (0.1, 0.2):
        cli(*TABLE, f"metrics.alpha={level}")
        assert "One doctor is odd: it is hush." in only_run().record().warnings
        assert "One doctor is odd" in page()
        assert "hush" not in page()


def test_a_run_of_format_2_keeps_its_cells_out_of_the_report(cli):
    frame = visits()
    frame.loc[5, "a"] = 8675309
    saved(Path("t.csv"), frame)
    cli(*TABLE)
    folder = only_run()
    groups = json.loads((folder.path / "groups.json").read_text())
    del groups["weakest"]["column"]
    (folder.path / "groups.json").write_text(json.dumps(groups))
    folder.write_record(folder.record().model_copy(update={"format": 2, "notices": None}))
    cli("report")
    assert "Column a has values far from its others" in page()
    assert "in a slice of the column doctor" in page()
    assert not any(cell in page() for cell in ("8675309", "example.org"))


def test_a_choice_of_format_2_is_read_without_its_slice(tmp_path):
    sentence = "Coverage is worst where doctor is Dr. Bob. On 1,250 rows of that slice, it is 70%."
    fields = dict.fromkeys(("method", "label", "goal", "metric", "run"), "")
    fields |= {"is_settled": True, "tuned": {}, "candidates": [], "test": {}}
    record = ChoiceRecord(format=2, reasons=[sentence], topics={"Weak": [sentence]}, **fields)
    store = Store(tmp_path)
    store.chosen.path.mkdir()
    (store.chosen.path / "choice.json").write_text(record.model_dump_json())
    stored = json.dumps(read_choice(store).model_dump())
    assert stored.count("in a slice of the column doctor. On 1,250 rows") == 2
    assert "Bob" not in stored
