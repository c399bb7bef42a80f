"""`predict` gives one answer for each row of data, or stops and names the row."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from tests.data.samples import answers, birds, requests, saved
from uqbench.data.readers.tabular.table_files import TableFileReader
from uqbench.runtime.predictions_file import merged_notes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXTS = requests(200).set_axis(["text", "y"], axis=1).replace("dinner", "dîner déjà", regex=True)
QUOTES = 'id\ttext\n1\t"good box\n2\tbad box\n3\tlate box\n4\tfine 5" box\n5\tawful\n'
TF_IDF = ("dataset.text=text", "backbone=text", "backbone.name=tfidf")


@pytest.fixture(scope="module")
def text_model(evaluated):
    return evaluated("method=logistic", *TF_IDF, data=TEXTS, label="y").model


@pytest.fixture(scope="module")
def number_model(evaluated):
    return evaluated("method=logistic", data=answers(200), label="y").model


@pytest.fixture
def predicted(tmp_path):
    """Predict on a file's content, and return the cells of one column that got an answer."""

    def predict(model, content, column):
        file = saved(tmp_path / "new.csv", content)
        return model.predict(file, keep=column).to_frame()[column].tolist()

    return predict


def test_unlabelled_texts_are_no_footers(text_model, predicted):
    texts = [f"good box {number}" for number in range(200)]
    content = "text,y,comment\n" + "".join(f"{text},,\n" for text in texts)
    assert predicted(text_model, content, "text") == texts


def test_the_command_answers_an_id_named_sum(cli, number_model):
    file = saved(Path("new.csv"), "id,a,b,c\nK1,1,0,0\nSum,-1,0,0\n")
    cli("predict", number_model.save("run"), file, "--out", "p.csv", "--keep", "id")
    assert pd.read_csv("p.csv").id.tolist() == ["K1", "Sum"]


def test_a_stray_quote_swallows_no_row(text_model, predicted):
    texts = ['"good box', "bad box", "late box", 'fine 5" box', "awful"]
    assert predicted(text_model, QUOTES, "text") == texts


def test_a_stray_quote_swallows_no_training_row(read, tmp_path):
    rows = [f"{text}\t{label}\n" for text, label in TEXTS.itertuples(index=False)]
    for row in range(0, 200, 20):
        rows[row] = '"' + rows[row]
        rows[row + 5] = rows[row + 5].replace(" the ", ' 5" ', 1)
    data = read(
        "table", saved(tmp_path / "t.tsv", "text\ty\n" + "".join(rows)), label="y", text="text"
    )
    assert sum(map(len, data.splits.values())) == 200


def test_a_comma_is_part_of_a_text_in_a_file_of_one_column(text_model, predicted):
    texts = ["good and great, the box was bad", "awful and late, fine"]
    assert predicted(text_model, "\n".join(["text", *texts, ""]), "text") == texts


def test_decomposed_accents_are_the_same_text(text_model, evaluated):
    decomposed = TEXTS.assign(text=[unicodedata.normalize("NFD", text) for text in TEXTS.text])
    assert (decomposed.text != TEXTS.text).sum() > 20
    wanted = text_model.predict(TEXTS).probs
    np.testing.assert_array_equal(text_model.predict(decomposed).probs, wanted)
    other = evaluated("method=logistic", *TF_IDF, data=decomposed, label="y").model
    np.testing.assert_allclose(other.predict(TEXTS).probs, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({}, 64),
    ],
)
def test_the_shipped_script_keeps_to_a_cpu_quota(monkeypatch, tmp_path, files, count):
    from uqbench.runtime.shipped_model import _open_session

    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        saved(tmp_path / name, content)
    monkeypatch.setattr("uqbench.runtime.cores._CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda _, options, providers: options)
    assert _open_session(tmp_path).intra_op_num_threads == count
    assert _open_session(tmp_path, shares_cores=True).intra_op_num_threads == count // 2


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\ngood\ntext\nbad\n", ["good", "text", "bad"]),
        ("text\ngood, text\nbad; late\tbox\n", ["good, text", "bad; late\tbox"]),
        ('text\ngood\n""\nbad\n', ["good", "", "bad"]),
        ('text\n"good, fine"\n"two\nlines"\n"bad\n', ["good, fine", "two\nlines", '"bad']),
        ("Reviews of May\n\nText\ngood, fine\nbad, late\n", ["good, fine", "bad, late"]),
        ('id,text\n1,"good" box\n2,bad\n', ['"good" box', "bad"]),
        ('id,text\n1,"good, fine" \n2,"a ""b"""\n', ["good, fine", 'a "b"']),
        ('id,text\n1,"Dear Bob\nthanks, Ann"\n2,bad\n', ["Dear Bob\nthanks, Ann", "bad"]),
        ('id\ttext\n1\t"if a:\n\tb"\n2\tbad\n', ["if a:\n\tb", "bad"]),
        ('id|text\n1|"good\n2|bad\n', ['"good', "bad"]),
        ('id\ttext\n1\t"a" b\n2\t"good\n3\tbad\n4\t5"\n', ['"a" b', '"good', "bad", '5"']),
        ("id,text,y\n1,good,\n,,\n3,Total,\n", ["good", "", "Total"]),
        ("text,y,note\ngood,,\nTotal,,\n", ["good", "Total"]),
    ],
)
def test_each_text_arrives_whole(text_model, predicted, content, texts):
    assert predicted(text_model, content, "text") == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,good, fine\n2,bad, late\n", "row 2: it has more cells"),
        ("id\ttext\n1\tgood\tpos\n2\tbad\tneg\n", "row 2: it has more cells"),
        ('id,text\n1,good\n2,"bad\n3,late\n4,5" box\n', "row 3: it has an unclosed quote"),
        ('id\ttext\n1\t"good\n2\tbad\n3\tfine 5"\n4\tlate\n', "row 2: it has an unclosed quote"),
    ],
)
def test_a_row_whose_cells_are_in_doubt_is_named_or_marked(text_model, tmp_path, content, message):
    model, file = text_model, saved(tmp_path / "new.csv", content)
    with pytest.raises(uqbench.UserError, match=message):
        model.predict(file)
    errors = model.predict(file, bad_rows="mark").errors
    assert len(errors) == content.count("\n") - 1
    assert any(errors)


def test_a_row_of_gaps_keeps_the_later_answers_in_their_place(number_model, tmp_path):
    table = answers(5).drop(columns="y")
    table.loc[2] = np.nan
    model = number_model
    wanted = model.predict(table).probs
    np.testing.assert_array_equal(model.predict(saved(tmp_path / "t.csv", table)).probs, wanted)


def test_a_first_row_of_rising_numbers_is_no_header(evaluated, tmp_path):
    table = answers(100)
    inputs, labels = table[["a", "b", "c"]].to_numpy(), table.y.to_numpy()
    model = evaluated("method=logistic", data=inputs, label=labels).model
    assert len(model.predict(saved(tmp_path / "new.csv", "1,2,3\n0.5,1,0\n")).probs) == 2


@pytest.mark.parametrize("cells_at_once", [None, 1])
def test_a_file_has_the_same_rows_in_parts(tmp_path, cells_at_once):
    texts = [['"open', "", "two\nlines", "Total"][row % 4] for row in range(3000)]
    lines = [f'"{text}"\t\n' if "\n" in text else f"{text}\t\n" for text in texts]
    file = saved(tmp_path / "t.tsv", "text\ty\n" + "".join(lines) + "\t\n" * 2500)
    sheets = list(TableFileReader(["text"]).parts(file, cells_at_once))
    assert np.concatenate([sheet.columns[0] for sheet in sheets]).tolist() == texts
    assert sheets[-1].notes[-1].code == "trailing_empty_rows"


def test_the_notes_on_the_parts_of_a_file_are_merged_by_their_subject(number_model):
    chunks = [{"a": [None], "b": [0.0]}, {"a": [0.0, None], "b": [None, 0.0]}]
    notes = [
        note for rows in chunks for note in number_model.reader.read_all(rows | {"c": 0}).notes
    ]
    assert [note.fields["column"] for note in notes] == ["a", "a", "b"]
    on_a, on_b = merged_notes(notes)
    assert on_a.startswith(f"{notes[0]} ")
    assert on_b == str(notes[2])


def test_training_leaves_out_a_total_but_not_an_id_named_sum(read, tmp_path):
    table = birds()[["kind", "length", "mass"]]
    total = f"Total,{table.length.sum():.1f},{table.mass.sum()}\nSource: our survey\n"
    data = read("table", saved(tmp_path / "t.csv", table.to_csv(index=False) + total), label="kind")
    assert data.class_names == ("gull", "skua", "tern")
    table.insert(0, "id", [*(f"K{row}" for row in range(59)), "Sum"])
    data = read("table", saved(tmp_path / "ids.csv", table), label="kind")
    assert sum(map(len, data.splits.values())) == 60
