"""For generated rows: as many answers as rows, and each the same alone, in a batch and shipped."""

import csv
import io
import json
from runpy import run_path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uqbench
from tests.data.samples import requests, saved
from uqbench.data.readers.tabular.table_files import TableFileReader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PIECES = ["pizza", "hotel", "card", "text", "Total", "de\u0301ja\u0300", "5", " ", *"\",;|\t\n'#"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
# Each column has cells that are read, and a last few that are refused.
CELLS = {
    "id": ["K1", "Sum", "Total", "", "7", "id"],
    "amount": [
        "1.5",
        "-3",
        " 2e1 ",
        "1,500",
        "1.500",
        "1,234.5",
        "$4",
        "",
        "NA",
        0.125,
        7,
        "no",
        True,
    ],
    "share": ["45%", "3 %", "0", "0.45", 0.2, "", "45"],
    "member": ["0", "1", "1.0", "TRUE", "no", False, 1, "", "maybe"],
    "code": ["250", "250.0", "250.1", "250.10", "V58", "v58 ", "", "NA"],
    "town": ["Köln", "KO\u0308LN", "Bern.", "Total", "", "1", 1.0, None],
}
ROWS = st.lists(
    st.fixed_dictionaries(
        {name: st.sampled_from(cells) for name, cells in CELLS.items()} | {"text": TEXTS}
    ),
    min_size=1,
    max_size=6,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("company")


@pytest.fixture(scope="module")
def model(evaluated, folder):
    random = np.random.default_rng(0)
    table = requests(200).set_axis(["text", "y"], axis=1)
    table = table.assign(
        amount=random.normal(0, 500, 200).round(2),
        share=[f"{number}%" for number in random.integers(100, size=200)],
        member=random.integers(2, size=200),
        code=random.choice(["250", "250.0", "250.1", "V58"], 200),
        town=random.choice(["Köln", "Bern", "1"], 200),
        y=table.y.sample(frac=1, random_state=0).to_numpy(),  # so that no answer saturates
    )
    data = ("dataset=table", f"dataset.path={saved(folder / 't.csv', table)}", "dataset.label=y")
    text = ("dataset.text=text", "backbone=text", "backbone.name=tfidf")
    return evaluated(*data, *text, "method=softmax", "trainer.epochs=1").model


@pytest.fixture(scope="module")
def script(model, folder):
    model.ship(folder / "shipped")
    return run_path(folder / "shipped" / "predict.py")


@pytest.fixture(scope="module")
def shipped(script, folder):
    return script["Model"](folder / "shipped", marks=True)


def as_csv(rows, delimiter=","):
    content = io.StringIO()
    writer = csv.DictWriter(content, rows[0], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return content.getvalue()


def alone(model, row):
    """Return one row's probabilities, or NaN if it is refused."""
    try:
        return model.predict(row).probs[0]
    except uqbench.UserError:
        return np.full(3, np.nan)


@settings(max_examples=60)
@given(rows=ROWS)
def test_a_row_has_one_answer_in_any_company(model, script, shipped, folder, rows):
    expected = np.array([alone(model, row) for row in rows])
    file = saved(folder / "new.csv", as_csv(rows))
    lines = saved(folder / "new.jsonl", "\n".join(map(json.dumps, rows)))
    for batch in (rows, pd.DataFrame(rows), file, lines):
        np.testing.assert_allclose(model.predict(batch, bad_rows="mark").probs, expected, atol=1e-5)

    names = [f"prob_{name}" for name in ("bank", "food", "travel")]
    (answers,) = map(shipped.answer, shipped.read_file(file))
    np.testing.assert_allclose(pd.DataFrame(answers)[names].astype(float), expected, atol=1e-4)
    is_good = ~np.isnan(expected[:, 0])
    if good := [row for row, keep in zip(rows, is_good, strict=True) if keep]:
        answers = pd.DataFrame(script["predict"](good))
        np.testing.assert_allclose(answers[names], expected[is_good], atol=1e-4)


@settings(max_examples=300)
@given(
    texts=st.lists(TEXTS.filter(str.strip), min_size=1, max_size=6),
    names=st.sampled_from([["text"], ["id", "text"], ["text", "y", "comment"]]),
    delimiter=st.sampled_from(",;\t|"),
)
def test_a_written_table_reads_back_row_for_row(folder, texts, names, delimiter):
    rows = [{name: {"text": text, "id": "Sum"}.get(name, "") for name in names} for text in texts]
    file = saved(folder / "written.csv", as_csv(rows, delimiter))
    (sheet,) = TableFileReader(["text"], marks_bad_rows=True).parts(file, None)
    if sheet.faults:  # only a quoted text whose lines look like rows can mean two things
        assert delimiter in "\t|"
        assert any("\n" in text and delimiter in text for text in texts)
        return
    read = sheet.columns[sheet.find("text", "")]
    assert [text.strip() for text in read] == [text.strip() for text in texts]


@settings(max_examples=300)
@given(texts=st.lists(st.lists(st.sampled_from(['"', "a", " ", ","])).map("".join), max_size=8))
def test_an_unquoted_tsv_loses_no_row(folder, texts):
    lines = [f"{number}\t{text}\n" for number, text in enumerate(["first", *texts])]
    file = saved(folder / "unquoted.tsv", "id\ttext\n" + "".join(lines))
    (sheet,) = TableFileReader(["text"], marks_bad_rows=True).parts(file, None)
    assert sheet.columns[0].tolist() == [str(number) for number in range(len(lines))]
