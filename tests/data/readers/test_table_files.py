"""However a table was saved, training and prediction read the same inputs, or say why not."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import birds, saved
from uqbench import UserError
from uqbench.data.readers.inputs import read_inputs
from uqbench.runtime.decoding import SAMPLE_BYTES, open_text
from uqbench.runtime.spelling import parse_number

pytestmark = pytest.mark.quick
BIRDS = birds()
CLEAN = BIRDS.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = BIRDS.to_csv(index=False, sep=";", decimal=",")


def with_thousands(separator):
    return BIRDS.assign(mass=[f"{mass:,}".replace(",", separator) for mass in BIRDS.mass])


def workbook():
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        pd.DataFrame({"About": ["Birds", "of 2024"]}).to_excel(writer, sheet_name="Notes")
        BIRDS.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    return content.getvalue()


VARIANTS = {
    "semicolons.csv": lambda: BIRDS.to_csv(index=False, sep=";"),
    "tabs.tsv": lambda: BIRDS.to_csv(index=False, sep="\t"),
    "decimal commas.csv": lambda: GERMAN,
    "quoted decimal commas.csv": lambda: BIRDS.to_csv(index=False, decimal=","),
    "thousands points.csv": lambda: with_thousands(".").to_csv(index=False, sep=";", decimal=","),
    "thousands commas.csv": lambda: with_thousands(","),
    "thousands spaces.csv": lambda: with_thousands("\u202f"),
    "bom.csv": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16.txt": lambda: CLEAN.encode("utf-16"),
    "utf-16 without bom.csv": lambda: CLEAN.encode("utf-16-le"),
    "windows.CSV": lambda: f"sep=;\n{GERMAN}".replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": lambda: CLEAN.replace("\n", "\r"),
    "titles.csv": lambda: f"Birds, 2024\nLabel,kind\n\n{CLEAN}",
    "footers.csv": lambda: f"{CLEAN}Total,2940,,231000\n,,,\nSource: our survey\n",
    "empty rows.csv": lambda: CLEAN.replace("\nBay", "\n\n,,,\n  \nBay"),
    "joined.csv": lambda: CLEAN.replace("\nBay", f"\n{HEADER}\nBay", 1),
    "spaces.csv": lambda: CLEAN.replace(",", " , "),
    "trailing separators.csv": lambda: CLEAN.replace("\n", ",\n"),
    "case.csv": lambda: f"{HEADER.upper()}\n{BODY.replace('Bay', 'BAY', 3)}",
    "full stop.csv": lambda: CLEAN.replace("tern", "Tern.", 2),
    "pandas index.csv": lambda: BIRDS.to_csv(),
    "book.xlsx": workbook,
    "typed.parquet": lambda: BIRDS.astype({"site": "category", "mass": "Int64"}).to_parquet(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_like_the_clean_file(read, tmp_path, name):
    clean = read("table", saved(tmp_path / "clean.csv", CLEAN), label="kind")
    variant = read("table", file := saved(tmp_path / name, VARIANTS[name]()), label="kind")
    assert variant.class_names == ("gull", "skua", "tern")
    assert variant.split_fingerprints == clean.split_fingerprints

    later = read_inputs(file, clean.task, clean.preprocessing)
    # Footers and rows of gaps are no examples, but each gets an answer.
    inputs = later.values[[bool(kind.strip()) for kind in later.column("kind")]]
    assert len(inputs) == len(BIRDS)
    np.testing.assert_array_equal(inputs[clean.splits["test"].ids], clean.splits["test"].inputs)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Möwe", "Sterne élégante", "Skúa"]),
        ("cp1252", ["Århus", "Tromsø", "Bern"]),
        ("cp1252", ["5°C", "12 µg/m²", "none"]),
        ("cp1251", ["Серебристая чайка", "Крачка", "Поморник"]),
        ("cp932", ["カモメの仲間", "アジサシ", "盗賊かもめ"]),
        ("gbk", ["海鸥", "普通燕鸥", "北方的贼鸥"]),
        ("cp949", ["갈매기", "제비갈매기", "도둑갈매기"]),
    ],
)
def test_windows_encodings(read, tmp_path, encoding, names):
    table = BIRDS.drop(columns="site").assign(kind=names * 20).to_csv(index=False)
    data = read("table", saved(tmp_path / "t.csv", table.encode(encoding)), label="kind")
    assert data.class_names == tuple(sorted(names))
    assert "code_page" in [note.code for note in data.notes]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_encoding_may_show_only_late_in_a_file(tmp_path, encoding):
    text = "Bay\n" * (SAMPLE_BYTES // 3) + "Côte d'Émeraude\n"
    with open_text(saved(tmp_path / "t.csv", text.encode(encoding)), "t.csv") as lines:
        assert lines.readlines()[-1] == "Côte d'Émeraude\n"


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5 €", ",", 1234.5),
        ("12,34,567", ".", 1234567),
        ("($12.50)", ".", -12.5),
        ("\u22121,5e3", ",", -1500),
        ("12 %", ".", 0.12),
        ("0,123", ".", None),
        ("1,23", ".", None),
        ("2024_01", ".", None),
    ],
)
def test_numbers(text, mark, value):
    assert parse_number(text, mark) == value


def with_cell(column, value):
    return BIRDS.astype(str).assign(**{column: lambda t: t[column].mask(t.index == 3, value)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("length", "inf"), "row 5, column length: 'inf' is infinite"),
        (with_cell("length", "1e60"), "row 5, column length: '1e60' is infinite or too large"),
        (with_cell("mass", "heavy"), "row 5, column mass: 'heavy' is not a number"),
        (with_cell("length", "40,5"), "row 5, column length: '40,5' is not a number"),
        (CLEAN.replace("\n", "\nBay,40,5,gull,3000\n", 1), "row 2: it has more cells"),
        (CLEAN + BODY + 'Bay,"40,gull,3000\n', "unclosed quote"),
        (BIRDS.rename(columns={"kind": "sort"}), "Its columns are: site, length, sort, mass."),
        (GERMAN.replace("kind", "sort"), "Its columns are: site, length, sort, mass."),
        (BIRDS.rename(columns={"mass": "length"}), "columns 2, 4 are all named length"),
        (BIRDS.assign(kind="gull"), "a single class, gull"),
        (BIRDS.assign(kind=BIRDS.length), "column kind holds measurements"),
        (BIRDS.assign(kind=BIRDS.mass), "not measurements or ids"),
        (BIRDS.head(3), "too few examples per class to fill test"),
        (BIRDS[["kind"]], "no column left to learn from"),
        (HEADER, "no rows below its header"),
        ("", "is empty"),
        (bytes(range(256)) + bytes(50), "not text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_table_names_cause_and_place(read, tmp_path, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read("table", saved(tmp_path / "bad.csv", content), label="kind")


def test_a_doubtful_number_needs_the_option(read, tmp_path):
    table = with_thousands(".").drop(columns="length").to_csv(index=False, sep=";")
    file = saved(tmp_path / "t.csv", table)
    with pytest.raises(UserError, match=r"row 2, column mass: '3\.\d+' may mean 3\.\d+ or 3\d+"):
        read("table", file, label="kind")
    for decimal, unit in {"comma": 1, "point": 1000}.items():
        data = read("table", file, label="kind", decimal=decimal, standardise=False)
        test = data.splits["test"]
        np.testing.assert_allclose(test.inputs[:, -1] * unit, BIRDS.mass[test.ids], rtol=1e-6)
        # A later file of the same form is read in the same way.
        again = read_inputs(file, data.task, data.preprocessing).values
        np.testing.assert_array_equal(again[test.ids], test.inputs)


def test_a_class_named_total_is_no_footer(read, tmp_path):
    table = BIRDS[["kind", "length", "mass"]].replace("tern", "total").sort_values("kind")
    data = read("table", saved(tmp_path / "t.csv", table), label="kind")
    assert data.task.class_counts == (12, 12, 12)


@pytest.mark.parametrize("name", ["tabs.tsv", "book.xlsx", "typed.parquet"])
def test_too_large_a_table_is_refused_unread(read, tmp_path, little_memory, name):
    with pytest.raises(UserError, match=r"Reading .* cells, needs about"):
        read("table", saved(tmp_path / name, VARIANTS[name]()), label="kind")
