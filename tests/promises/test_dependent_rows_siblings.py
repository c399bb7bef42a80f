"""Further ways in which real rows depend on one another."""

import uuid

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

from tests.support import experiment

RANDOM = np.random.default_rng


def as_classes(signal):
    return np.where(signal > np.median(signal), "yes", "no")


def noise(seed, size, width=3):
    return pd.DataFrame(RANDOM(seed).normal(size=(size, width)).round(4)).add_prefix("x")


def stores_by_week():
    store, week = np.repeat(np.arange(20), 50), np.tile(np.arange(50), 20)
    frame = noise(0, 1000).assign(s=[f"S{k}" for k in store], w=[f"2023-W{k + 1:02}" for k in week])
    return frame.assign(y=frame.x0 + 2 * RANDOM(1).normal(size=20)[store] + week / 8), store


def activities_of_subjects():
    """The label varies within each subject, whose sensors read in their own way."""
    subject, activity = np.repeat(np.arange(12), 90), np.tile(np.arange(3), 360)
    centres = RANDOM(1).normal(size=(3, 10))[activity] / 2
    centres += RANDOM(2).normal(size=(12, 3, 10))[subject, activity]
    frame = noise(0, 1080, 10) / 2 + centres + RANDOM(3).normal(size=(12, 10))[subject]
    return frame.assign(n=subject + 1, y=np.array(["sit", "walk", "run"])[activity]), subject


def ids_that_restart_at_each_site():
    unit = np.repeat(np.arange(120), 5)
    frame = noise(0, 600, 4) / 5 + RANDOM(1).normal(size=(120, 4))[unit]
    frame = frame.assign(site=[f"H{k}" for k in unit // 30], n=unit % 30)
    return frame.assign(y=as_classes(RANDOM(2).normal(size=120))[unit]), unit


def uuids_with_only_their_labels_alike():
    unit = RANDOM(1).integers(200, size=800)
    names = np.array([str(uuid.UUID(bytes=RANDOM(k).bytes(16))) for k in range(200)])
    frame = noise(0, 800).assign(key=names[unit])
    return frame.assign(y=as_classes(frame.x0 + 3 * RANDOM(2).normal(size=200)[unit])), unit


def fixed_measurements_and_no_id():
    """Age, height and weight are the patient's, and the other inputs are the visit's."""
    unit = np.repeat(np.arange(100), 8)
    fixed = (RANDOM(1).normal([50, 170, 75], [15, 10, 12], (100, 3)).round(1))[unit]
    frame = noise(0, 800, 6).assign(age=fixed[:, 0].round(), cm=fixed[:, 1], kg=fixed[:, 2])
    return frame.assign(y=as_classes(RANDOM(2).normal(size=100))[unit]), unit


def an_oversampled_minority():
    original = np.append(np.arange(500), RANDOM(1).integers(50, size=400))
    frame = noise(0, 500, 5).assign(y=np.where(np.arange(500) < 50, "fraud", "fine"))
    return frame.loc[original], original


def ids_with_gaps():
    unit = np.repeat(np.arange(60), 10)
    frame = noise(0, 600) / 3 + RANDOM(1).normal(size=(60, 3))[unit]
    ids = np.where(unit % 12 == 0, np.nan, 5000 + 37 * unit % 601)
    frame = frame.assign(k=ids, y=RANDOM(2).normal(size=60)[unit] + frame.x0)
    return frame, np.where(np.isnan(ids), 100 + np.arange(600), unit)


def visits(sizes):
    unit = np.repeat(np.arange(len(sizes)), sizes)
    frame = noise(0, len(unit), 5) / 10 + RANDOM(1).normal(size=(len(sizes), 5))[unit]
    labels = as_classes(RANDOM(2).normal(size=len(sizes)))[unit]
    return frame.assign(k=[f"P{number}" for number in unit], y=labels), unit


def one_patient_with_half_of_the_visits():
    return visits([170] + [6] * 30)


def a_few_patients_who_come_again():
    return visits([1] * 300 + [8] * 14)


def answers_of_a_survey_in_three_waves():
    original = np.tile(np.arange(200), 3)
    frame = pd.DataFrame(RANDOM(0).integers(1, 4, (200, 12))).add_prefix("q").loc[original]
    labels = as_classes(RANDOM(1).normal(size=200))[original]
    return frame.assign(wave=np.repeat(["a", "b", "c"], 200), y=labels), original


def leaked_share(data, units):
    """Return the share of the test rows whose unit is trained on."""
    train, test = (units[data.splits[name].ids] for name in ("train", "test"))
    return np.isin(test, train).mean()


@pytest.mark.parametrize(
    "make",
    [
        activities_of_subjects,
        ids_that_restart_at_each_site,
        uuids_with_only_their_labels_alike,
        fixed_measurements_and_no_id,
        an_oversampled_minority,
        ids_with_gaps,
        one_patient_with_half_of_the_visits,
        a_few_patients_who_come_again,
        answers_of_a_survey_in_three_waves,
    ],
)
def test_no_unit_is_both_trained_and_tested_on(table, make):
    frame, units = make()
    assert leaked_share(data := table(frame), units) < 0.05
    assert all(len(split) for split in data.splits.values())


def test_most_rows_whose_id_was_left_empty_join_their_near_copies(table):
    frame, units = visits([8] * 60)
    frame["k"] = frame.k.mask(RANDOM(3).random(480) < 0.25)
    assert leaked_share(table(frame), units) < 0.1


def test_shops_stay_an_input_and_do_not_hide_their_trend(table):
    frame, _ = stores_by_week()
    frame["y"] += 30 * RANDOM(5).normal(size=20)[frame.s.str[1:].astype(int)]
    data = table(frame.sample(frac=0.95, random_state=0))
    assert (data.split_by, data.ambiguous_unit_column) == ("in the order of w", "s")


@pytest.mark.parametrize(
    "values",
    [
        np.sort(RANDOM(0).integers(40, 200, 600)),
        np.sort(RANDOM(0).integers(1930, 2020, 600)),
        np.repeat(np.arange(20, 80, 5), 50),
        RANDOM(0).permutation(np.repeat(np.arange(30, 130), 6)),
        RANDOM(0).integers(6e8, 2.5e9, 600),
    ],
    ids=["sorted areas", "sorted years of construction", "a grid", "a shuffled grid", "file sizes"],
)
def test_a_measurement_is_not_taken_for_the_time(table, values):
    frame = noise(0, 600).assign(m=values)
    data = table(frame.assign(y=frame.x0 + 3 * (values - values.mean()) / values.std()))
    assert not data.split_by
    assert "m" in data.input_names


def test_a_balanced_category_stays_an_input(table):
    variety = np.repeat(np.arange(12), 30)
    frame = noise(0, 360).assign(v=[f"sort {chr(97 + k)}" for k in variety])
    data = table(frame.assign(y=frame.x0 + 5 * RANDOM(1).normal(size=12)[variety]))
    assert (data.split_by, data.ambiguous_unit_column, len(data.one_hot)) == ("", "v", 1)


def test_a_rare_class_that_comes_late_does_not_cancel_the_order(table):
    frame = noise(0, 600).assign(c=HOURS.astype(str))
    frame["y"] = as_classes(frame.x0 + 2 * np.sin(np.arange(600) / 40))
    frame.loc[[400, 450, 590], "y"] = "fault"
    assert table(frame).splits["test"].ids.min() >= 475


DAYS = pd.date_range("2020-01-01", periods=600)
HOURS = pd.date_range("2024-03-01", periods=600, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "times",
    [
        HOURS.astype(str),
        HOURS.as_unit("ms").astype("int64"),
        np.arange(600) * 0.25,
        45_000 + np.arange(600) // 4,
        [f"Q{k % 4 + 1} {1990 + k // 4}" for k in np.arange(600) // 10],
        DAYS.strftime("%m/%d/%y 12:00 AM"),
        DAYS.strftime("%A, %B %d, %Y"),
        pd.period_range("2001-01", periods=60, freq="M").repeat(10).strftime("%b-%y"),
        DAYS.astype(str).where(np.arange(600) != 77, "unknown"),
        DAYS.astype(str).where(np.arange(600) != 77, "2020-02-30"),
        2015 + np.arange(600) // 120,
    ],
    ids=[
        "with a zone",
        "milliseconds",
        "fractions",
        "days of a spreadsheet",
        "quarters",
        "American",
        "in words",
        "short months",
        "a word",
        "no such day",
        "five years",
    ],
)
@pytest.mark.parametrize("newest_first", [False, True])
def test_a_smooth_trend_is_tested_on_its_end(table, times, newest_first):
    frame = noise(0, 600)
    frame = frame.assign(c=times, y=frame.x0 + np.arange(600) / 100 + noise(1, 600).x0)
    frame = frame[::-1] if newest_first else frame
    assert frame.index[table(frame).splits["test"].ids].min() == 480


def test_texts_that_differ_in_case_and_punctuation_stay_together(table):
    words = RANDOM(0).choice([f"word{k}" for k in range(300)], (150, 6))
    texts = [" ".join(row) for row in words]
    frame = pd.DataFrame({"t": [*texts, *(f"{text.upper()}!" for text in texts)]})
    frame["y"] = np.tile(RANDOM(1).choice(["p", "n"], 150), 2)
    assert leaked_share(table(frame, text="t"), np.tile(np.arange(150), 2)) == 0


def test_sliding_windows_of_a_series_are_split_in_their_order():
    series = gaussian_filter(RANDOM(0).normal(size=(2, 3100)), (0, 20))
    windows = np.stack([series[:, start : start + 100] for start in range(0, 3000, 5)])
    labels = gaussian_filter(RANDOM(1).normal(size=600), 8) > 0
    data = experiment(data=windows.astype("float32"), label=labels).data()
    train, test = data.splits["train"].ids, data.splits["test"].ids
    assert np.mean(abs(test[:, None] - train).min(axis=1) <= 2) < 0.1


def test_embeddings_of_repeated_speakers_stay_together():
    unit = RANDOM(0).permutation(np.repeat(np.arange(50), 12))
    x = RANDOM(1).normal(size=(50, 384))[unit] + 0.6 * RANDOM(2).normal(size=(600, 384))
    data = experiment(data=x, label=RANDOM(3).integers(2, size=50)[unit]).data()
    assert leaked_share(data, unit) == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda picture: picture.resize((40, 30)),
        lambda picture: picture.convert("L"),
        lambda picture: picture.crop((2, 1, 64, 64)),
        ImageOps.mirror,
    ],
    ids=["smaller", "grey", "cropped", "mirrored"],
)
def test_a_changed_copy_of_a_photo_stays_with_it(read, tmp_path, change):
    for number in range(60):
        pixels = gaussian_filter(RANDOM(number).normal(size=(64, 64, 3)), (5, 5, 0))
        picture = Image.fromarray((128 + 40 * pixels / pixels.std()).clip(0, 255).astype("uint8"))
        (folder := tmp_path / "photos" / "ab"[number // 30]).mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number:02}.png")
        change(picture).save(folder / f"{number:02}x.jpg")
    data = read("image_folder", tmp_path / "photos")
    assert leaked_share(data, np.arange(120) // 2) < 0.1
