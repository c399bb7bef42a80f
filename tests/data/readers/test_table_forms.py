"""Random tables in every form, files without a header, and damaged files."""

import re
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.bench.fuzz import fuzz
from tests.data.readers.forms import WITH_HEADER, WITHOUT_HEADER
from tests.data.samples import birds, parts, saved
from uqbench import UserError
from uqbench.data.readers.inputs import read_inputs
from uqbench.data.user.table.columns import DropReason
from uqbench.runtime.columns import Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import sheet_from_dicts
from uqbench.system.errors import cause
from uqbench.system.wording import listed

WORDS = np.array(["red", "Île de Ré", "a,b", "x;y", "half way", "e|f", "größer", "5th"])


def random_table(seed):
    """Return a table and the index of its label, whose kind goes by the seed."""
    random = np.random.default_rng(seed)
    count = random.integers(40, 80)
    kinds = [
        lambda: random.normal(size=count).round(4) * 10.0 ** random.integers(0, 3),
        lambda: random.integers(-3, 9, count),
        lambda: np.where(random.random(count) < 0.1, np.nan, random.random(count).round(2)),
        lambda: random.choice(WORDS, 3, replace=False)[random.integers(3, size=count)],
    ]
    columns = [kinds[k]() for k in (0, *random.integers(4, size=random.integers(2, 6)))]
    classes = random.permutation(np.arange(count) % 3)
    columns.append([classes, classes + 1, np.array(["no", "yes", "maybe"])[classes]][seed % 3])
    order = random.permutation(len(columns))
    frame = pd.DataFrame({f"c{index}": columns[k] for index, k in enumerate(order)}).round(4)
    return frame, int(order.argmax())


@pytest.mark.parametrize("seed", range(3))
def test_a_random_table_reads_back_in_every_form(read, tmp_path, seed):
    frame, label = random_table(seed)
    features = frame.drop(columns=f"c{label}")
    for forms, prefix in ((WITH_HEADER, "c"), (WITHOUT_HEADER, "")):
        for name, write in forms.items():
            file = saved(tmp_path / name, write(frame))
            data = read("table", file, label=f"{prefix}{label}", standardise=False)
            assert sum(map(len, data.splits.values())) == len(frame), name
            train = data.splits["train"]
            rows = frame.iloc[train.ids]
            inputs = pd.DataFrame(train.inputs, columns=data.input_names)
            assert [data.class_names[k] for k in train.labels] == list(map(str, rows[f"c{label}"]))
            for column, values in rows[features.columns].items():
                name_read = prefix + column[1:]
                if values.dtype.kind in "if":
                    np.testing.assert_allclose(
                        inputs[name_read], values.fillna(values.median()), 1e-6
                    )
                else:
                    assert all(
                        inputs[f"{name_read}={v.casefold()}"][k] for k, v in enumerate(values)
                    )
            for again in (file, saved(tmp_path / f"new-{name}", write(features))):
                values = read_inputs(again, data.task, data.preprocessing).values
                np.testing.assert_array_equal(values[train.ids], train.inputs, name)


def test_without_a_header_the_label_is_a_position_and_not_a_value(evaluated, read, tmp_path):
    frame = parts().assign(grade=lambda t: 1 + (t.grade == "good"))
    file = saved(tmp_path / "t.csv", frame.to_csv(index=False, header=False))
    for header in ("auto", False):
        data = read("table", file, label="3", header=header)
        codes = [note.code for note in data.notes]
        assert "no_header" in codes
        assert "skipped_titles" not in codes
        assert data.class_names == ("1", "2")
    with pytest.raises(UserError, match="are named 0 to 3"):
        read("table", file, label="grade")

    options = ("method=logistic", "dataset=table", f"dataset.path={file}", "dataset.label=3")
    model = evaluated(*options).model
    first_row = frame.drop(columns="grade").head(1).to_csv(index=False, header=False)
    for new, count in ((file, len(frame)), (saved(tmp_path / "one.csv", first_row), 1)):
        classes = model.predict(new).to_frame()["class"].astype(int)
        assert (classes == frame.grade[:count]).mean() > 0.95
    with pytest.raises(UserError, match="needs the 4"):
        model.predict(saved(tmp_path / "short.csv", "1,2\n"))


@pytest.mark.parametrize(
    "names", [(0, 1, 2, 3), (1, 2, 3, 4), (2018, 2019, 2021, 2024), (400.5, 410.5, 433.1, "class")]
)
def test_numbers_can_be_a_header(read, tmp_path, names):
    frame = parts().assign(grade=lambda t: 1 + (t.grade == "good")).set_axis(names, axis=1)
    data = read("table", saved(tmp_path / "t.csv", frame), label=str(names[3]))
    assert data.input_names == tuple(map(str, names[:3]))
    assert sum(map(len, data.splits.values())) == len(frame)


def far_cell(file):
    book = openpyxl.Workbook()
    for row in [list(parts()), *parts().itertuples(index=False)]:
        book.active.append(list(row))
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.active["XFC900"] = "checked"
    book.save(file)
    return file.read_bytes()


def aligned(_):
    return "# " + parts().to_string(index=False).lstrip()


SPELLINGS = {
    "units.csv": lambda _: parts().assign(length=lambda t: t.length.astype(str) + " mm"),
    "some units.csv": lambda _: parts().astype(str).replace({"40.5": "40.5mm"}),
    "currency.csv": lambda _: parts().assign(length=lambda t: "EUR " + t.length.astype(str)),
    "minus.csv": lambda _: parts().assign(depth=lambda t: (-t.depth).map("{:.3f}-".format)),
    "codes.csv": lambda _: parts().assign(
        ticket=[f"STON/O2. {n}" if n % 5 == 0 else str(n) for n in range(1000, 3800, 7)]
    ),
    "numpy.txt": aligned,
    "stray tabs.txt": lambda _: parts().to_csv(index=False, sep="\t").replace("\t3\t", "\t\t3\t"),
    "far.xlsx": far_cell,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_reads_like_the_clean_file(read, tmp_path, name):
    clean = read("table", saved(tmp_path / "clean.csv", parts()), label="grade")
    file = saved(tmp_path / name, SPELLINGS[name](tmp_path / name))
    data = read("table", file, label="grade")
    assert data.split_fingerprints == clean.split_fingerprints
    assert not data.warnings
    dropped = [note.fields for note in data.notes if note.code == "dropped_column"]
    reasons = {fields["column"]: fields["reason"] for fields in dropped}
    assert reasons == ({"ticket": DropReason.TEXT_IDS} if name == "codes.csv" else {})
    test = clean.splits["test"]
    values = read_inputs(file, data.task, data.preprocessing).values
    np.testing.assert_array_equal(values[test.ids], test.inputs)


def test_another_unit_is_never_read_as_the_same(read, tmp_path):
    in_mm = SPELLINGS["units.csv"](None)
    data = read("table", saved(tmp_path / "t.csv", in_mm), label="grade")
    with pytest.raises(UserError, match="'4 cm' is not a number in mm"):
        read_inputs(in_mm.assign(length="4 cm"), data.task, data.preprocessing)
    mixed = [f"{n} {'mm' if n % 2 else 'cm'}" for n in range(400)]
    with pytest.raises(UserError, match="length mixes the units cm, mm"):
        read("table", saved(tmp_path / "t.csv", parts().assign(length=mixed)), label="grade")


def test_few_numbers_among_words_and_declared_codes_are_categories(read, tmp_path):
    doors = birds().assign(doors=["2", "3", "4", "5more"] * 15)
    assert (
        "doors=5more" in read("table", saved(tmp_path / "t.csv", doors), label="kind").input_names
    )
    text = (
        WITH_HEADER["t.arff"](parts())
        .decode()
        .replace("'wear' numeric", "wear {0,1,2,3,4,5,6,7,8}")
    )
    assert "wear=8" in read("table", saved(tmp_path / "t.arff", text), label="grade").input_names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv.gz", WITH_HEADER["t.csv.gz"](birds())[:-30], "cannot be read as a compressed"),
        ("t.zip", WITH_HEADER["t.xlsx"](birds()), "Unpack it, and name one table"),
        ("t.jsonl", '{"kind": 1}\n{"kind": }\n', "line 2, cannot be read as JSON"),
        ("t.json", "[1, 2]", "needs an object for each row"),
        ("t.arff", "@relation r\n@attribute a numeric\n@data\n1,2\n", "line 4"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("t.") else "",
)
def test_a_bad_file_names_its_cause(read, tmp_path, name, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read("table", saved(tmp_path / name, content), label="kind")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("t.tar", "tar"),
        ("t.tar.gz", "gztar"),
        ("T.TGZ", "gztar"),
        ("t [1].tar.xz", "xztar"),
        ("t.zip", "zip"),
    ],
)
def test_an_archive_of_a_folder_gives_its_only_table(read, tmp_path, name, kind):
    (folder := tmp_path / "folder" / "inner").mkdir(parents=True)
    clean = read("table", saved(folder / "t.csv", birds()), label="kind")
    saved(folder / ".DS_Store", "")
    file = Path(shutil.make_archive(tmp_path / "made", kind, folder.parent)).rename(tmp_path / name)
    assert read("table", file, label="kind").fingerprint == clean.fingerprint


def test_long_messages_keep_whole_words_and_their_end():
    text = cause(ValueError("many words " * 200 + "the cause"))
    assert set(text.split()) == {"ValueError:", "many", "words", "...", "the", "cause"}
    assert text.endswith("the cause")
    assert len(text) < 420
    assert listed([path := "folder/" * 20]) == path


def test_damaged_tables_and_checkpoints_end_in_a_result_or_a_clear_error(tmp_path):
    endings = fuzz(tmp_path, seeds=range(150))
    assert endings.keys() == {"table read", "table refused", "weights read", "weights refused"}


@given(
    st.lists(
        st.sampled_from(
            ["1.5", "-3", "1.500", " 2e1 ", "", "NA", "-999", "1e9", "1_0", "inf", "true", "1,5"]
        ),
        min_size=6,
        max_size=6,
    )
)
def test_ordinary_numbers_are_read_at_once_as_they_are_one_by_one(cells):
    columns = [Numbers(name, 0.5, 1, 2, True, high=100, codes=[]) for name in "abc"]
    layout = Layout(columns, ["NA", "-999"], False, ",", ".", None)

    def outcome():
        sheet = sheet_from_dicts({"a": cells[:2], "b": cells[2:4], "c": cells[4:]}, "rows")
        sheet.faults = {}
        read = layout.read(sheet)
        return read.inputs.tolist(), read.has_outlier.tolist(), sheet.faults

    with patch.object(Layout, "_encode_plain_numbers", return_value={}):
        wanted = outcome()
    assert outcome() == wanted
