import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.data.samples import birds, saved
from tests.support import only_run
from uqbench import UserError


@pytest.fixture
def table(read, tmp_path):
    def load(frame, **options):
        return read("table", saved(tmp_path / "birds.csv", frame), label="kind", **options)

    return load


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
    for line in (
        "site: category: bay, côte, île",
        "length: number from",
        "mass: dropped",
        "row: dropped, since it counts the rows",
        "birdId: dropped, since it holds ids",
        "seen: dropped, since it holds dates",
        "remark: dropped, since few",
        "blank: dropped, since it is empty",
        "zone: category: 10, 20",
        "3 classes (training examples): gull (12), skua (12), tern (12)",
    ):
        assert line in "\n".join(data.notes)


def test_the_notes_on_a_wide_table_stay_short(table):
    wide = pd.DataFrame(np.random.default_rng(0).random((60, 110))).add_prefix("gene")
    notes = table(wide.join(birds())).notes
    assert "  and 12 more columns of numbers" in notes
    assert any(note.startswith("  site: category") for note in notes)


def test_rare_categories_share_an_input(table):
    frame = birds().assign(site=["common"] * 48 + list("abcd") * 3)
    train = table(frame, max_categories=1).splits["train"]
    assert train.inputs[:, :-2].tolist() == [[row < 48, row >= 48] for row in train.ids]


def test_a_marker_counts_as_missing(table):
    frame = birds().astype({"mass": float})
    marked = table(frame.assign(mass=frame.mass.mask(frame.index < 9, -999)), missing=[-999])
    empty = table(frame.assign(mass=frame.mass.mask(frame.index < 9)))
    assert marked.split_fingerprints == empty.split_fingerprints


def test_labels(table):
    assert table(birds().assign(kind=["10", "2", "2.0"] * 20)).class_names == ("2", "10")
    assert table(birds().assign(kind=["-", "None", "+"] * 20)).class_names == ("+", "-", "None")
    letters = birds().assign(kind=["a", "A", "b"] * 20)
    assert table(letters, keep_case=True).class_names == ("A", "a", "b")
    assert table(letters).class_names == ("A", "a", "b")  # since their birds differ
    typed = birds().assign(kind=["a", "b", "c", "A", "b", "c"] * 10)
    assert "These spellings were read as one class: A = a." in table(typed).notes


def test_unlabelled_rows_are_left_out_and_ids_keep_their_place(table):
    frame = birds()
    frame.loc[[0, 4], "kind"] = ["", "NA"]
    data = table(frame)
    assert "Left out 2 rows" in data.warnings[0]
    assert "row 2, 6" in data.warnings[0]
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
    *_, warning = table(birds(), test_path=str(saved(tmp_path / "test.csv", birds()))).warnings
    assert "of the 60 inputs of test also occur in training" in warning


def test_a_moved_file_keeps_its_config_id_and_a_changed_one_is_redone(cli, tmp_path):
    options = ("method=softmax", "dataset=table", "dataset.label=kind", "trainer.epochs=1")
    (tmp_path / "moved").mkdir()
    for path in ("birds.csv", "moved/birds.csv"):
        saved(tmp_path / path, birds())
        result = cli(*options, "figures=false", f"dataset.path={path}")
    assert "Skipped" in result.out
    saved(tmp_path / "birds.csv", birds(63))
    assert "Read 63 rows" in cli(*options, "figures=false", "dataset.path=birds.csv").out
    assert only_run().record().dataset == "birds"
    assert "accuracy" in only_run().record().metrics


def test_penguins(cli, penguins, tmp_path):
    saved(tmp_path / "penguins.csv", penguins.read_bytes())
    options = ("dataset.path=penguins.csv", "dataset.label=species", "dataset.holdout=[Gentoo]")
    cli("method=ddu", "dataset=table", *options, "figures=false")
    metrics = only_run().record().metrics
    assert metrics["accuracy"] >= 0.93
    assert metrics["auroc_holdout"] >= 0.95
