"""A table's columns are encoded as scikit-learn would, and the notes say how each was read."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.data.samples import birds, saved
from tests.support import notices, only_run
from uqbench import UserError
from uqbench.data.user.table.columns import DropReason
from uqbench.data.user.table.parsing import ColumnRole


@pytest.fixture
def table(read, tmp_path):
    def load(frame, **options):
        return read("table", saved(tmp_path / "birds.csv", frame), label="kind", **options)

    return load


def note_fields(data, code):
    return [note.fields for note in data.notes if note.code == code]


@pytest.mark.quick
def test_inputs_are_those_of_scikit_learn_fitted_on_the_training_split(table):
    frame = birds()
    frame.loc[::7, "mass"] = np.nan
    data = table(frame)
    splits = data.splits
    assert data.input_names[-3:] == ("length", "mass", "mass is missing")
    assert len(data.input_names) == data.task.input_shape[0]
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    reference = make_column_transformer((OneHotEncoder(), ["site"]), (numbers, ["length", "mass"]))
    reference.fit(frame.loc[splits["train"].ids])
    rows = frame.loc[splits["test"].ids]
    expected = np.column_stack([reference.transform(rows), rows.mass.isna()])
    np.testing.assert_allclose(splits["test"].inputs, expected, atol=1e-6)


def test_large_numbers_keep_their_differences(table):
    train = table(birds().assign(mass=1.7e12 + np.arange(60) % 2)).splits["train"]
    assert train.inputs[:, -1].std() == pytest.approx(1)


def test_notes_say_what_was_read_and_dropped(table):
    frame = birds().assign(
        row=range(60),
        birdId=np.random.default_rng(0).permutation(60),
        seen=pd.date_range("2024-01-01", periods=3).repeat(20),
        remark=[f"note {row}" for row in range(60)],
        blank="",
        zone=[10, 20] * 30,
    )
    data = table(frame, drop=["MASS"], categorical=["zone"])
    assert data.task.input_shape == (6,)
    notes = {note.fields["column"]: note for note in data.notes if "column" in note.fields}
    assert list(notes) == list(frame)
    assert notes["length"].code == "numeric_column"
    assert notes["site"].fields["categories"] == "bay, côte, île"
    assert notes["zone"].fields["categories"] == "10, 20"
    assert notes["mass"].fields["role"] is ColumnRole.DROPPED
    dropped = {fields["column"]: fields["reason"] for fields in note_fields(data, "dropped_column")}
    assert dropped == {
        "row": DropReason.ROW_NUMBERS,
        "birdId": DropReason.NUMERIC_IDS,
        "seen": DropReason.DATES,
        "remark": DropReason.RARE_TEXTS,
        "blank": DropReason.EMPTY,
    }
    assert len(note_fields(data, "class_summary")) == 1
    assert data.task.class_counts == (12, 12, 12)


def test_the_notes_on_a_wide_table_stay_short(table):
    wide = pd.DataFrame(np.random.default_rng(0).random((60, 110))).add_prefix("gene")
    data = table(wide.join(birds()))
    assert len(note_fields(data, "numeric_column")) == 100
    assert note_fields(data, "more_columns") == [{"count": 12}]
    assert [fields["column"] for fields in note_fields(data, "categorical_column")] == ["site"]


def test_rare_categories_share_an_input(table):
    frame = birds().assign(site=["common"] * 48 + list("abcd") * 3)
    train = table(frame, max_categories=1).splits["train"]
    assert train.inputs[:, :-2].tolist() == [[row < 48, row >= 48] for row in train.ids]


def test_a_marker_counts_as_missing(table):
    frame = birds().astype({"mass": float})
    marked = table(frame.assign(mass=frame.mass.mask(frame.index < 9, -999)), missing=[-999])
    empty = table(frame.assign(mass=frame.mass.mask(frame.index < 9)))
    assert marked.split_fingerprints == empty.split_fingerprints


def test_classes_are_one_where_their_spellings_mean_the_same(table):
    assert table(birds().assign(kind=["10", "2", "2.0"] * 20)).class_names == ("2", "10")
    assert table(birds().assign(kind=["-", "None", "+"] * 20)).class_names == ("+", "-", "None")
    letters = birds().assign(kind=["a", "A", "b"] * 20)
    assert table(letters, keep_case=True).class_names == ("A", "a", "b")
    assert table(letters).class_names == ("A", "a", "b")  # since their birds differ
    typed = birds().assign(kind=["a", "b", "c", "A", "b", "c"] * 10)
    assert note_fields(table(typed), "merged_classes") == [{"spellings": "A = a"}]


def test_unlabelled_rows_are_left_out_and_ids_keep_their_place(table):
    frame = birds()
    frame.loc[[0, 4], "kind"] = ["", "NA"]
    data = table(frame)
    (warning,) = notices(data, "unlabelled_rows")
    assert (warning.fields["count"], warning.fields["first_rows"]) == (2, [2, 6])
    for split in data.splits.values():
        assert list(frame.kind[split.ids]) == [data.class_names[k] for k in split.labels]


def test_groups_stay_in_one_split(table):
    frame = birds(600)
    frame["nest"] = frame.kind + np.random.default_rng(0).integers(20, size=600).astype(str)
    splits = table(frame, group="nest").splits
    nests = [set(frame.nest[split.ids]) for split in splits.values()]
    assert sum(map(len, nests)) == frame.nest.nunique()
    assert np.bincount(splits["test"].labels) == pytest.approx([40] * 3, abs=10)
    assert splits["train"].inputs.shape[1] == 5
    with pytest.raises(UserError, match="too few groups"):
        table(frame.assign(nest=frame.kind), group="nest")


@pytest.mark.quick
def test_validation_sees_nothing_that_is_tested(table, tmp_path):
    options = {"holdout": ["SKUA"], "ood": {"far": str(tmp_path / "far.csv")}}
    tuning = table(birds(), evaluate="val", **options)
    saved(tmp_path / "far.csv", birds().assign(mass=9000))
    final = table(birds(), **options)
    assert list(tuning.splits) == ["train", "val", "cal", "ood_holdout"]
    assert tuning.training_fingerprint == final.training_fingerprint
    held_out = [*tuning.splits["ood_holdout"].ids, *final.splits["ood_holdout"].ids]
    assert sorted(held_out) == list(range(2, 60, 3))
    assert final.splits["ood_far"].inputs[:, -1].min() > 10  # on the training split's scale


def test_a_test_file_that_repeats_the_training_rows_gets_a_warning(table, tmp_path):
    assert not table(birds()).warnings
    data = table(birds(), test_path=str(saved(tmp_path / "test.csv", birds())))
    (warning,) = notices(data, "inputs_also_in_training")
    assert (warning.fields["split"], warning.fields["total"]) == ("test", 60)


def test_a_moved_file_keeps_its_config_id_and_a_changed_one_is_redone(cli, tmp_path):
    options = ("method=logistic", "dataset=table", "dataset.label=kind")
    (tmp_path / "moved").mkdir()
    for path in ("birds.csv", "moved/birds.csv"):
        saved(tmp_path / path, birds())
        result = cli(*options, "figures=false", f"dataset.path={path}")
    assert "Skipped" in result.out
    saved(tmp_path / "birds.csv", birds(63))
    assert "Read 63 rows" in cli(*options, "figures=false", "dataset.path=birds.csv").out
    assert only_run().record().dataset == "birds"
    assert "accuracy" in only_run().record().metrics


def test_a_held_out_species_of_penguin_is_flagged(evaluated, penguins):
    options = (f"dataset.path={penguins}", "dataset.label=species", "dataset.holdout=[Gentoo]")
    metrics = evaluated("method=ddu", "dataset=table", *options).metrics
    assert metrics["accuracy"] >= 0.93
    assert metrics["auroc_holdout"] >= 0.95
