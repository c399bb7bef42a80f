"""A stated figure is what new data will give, however the rows depend on one another."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import uqbench
from scripts import simulations
from tests.data.samples import answers, points, saved
from tests.support import experiment
from uqbench import UserError
from uqbench.core.data import Split
from uqbench.core.splitting import scored_rows, split_into_folds, split_up
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.shots import find_repeated_shots
from uqbench.data.user.dependence.signals import to_colours
from uqbench.runtime.image_decoding import PADDING_SHADE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = ("figures=false", "wandb.mode=disabled", "workers=1")
BOOSTING = ("method=boosting", "method.rounds=10")
FOREST = ("method=forest", "method.trees=15")
LOGISTIC = ("method=logistic", "method.c=1")


@pytest.fixture(scope="module")
def loaded():
    """Return a function that loads a frame in memory, whose column y has classes or a target."""
    frame = answers(20)
    of_classes = experiment(data=frame, label="y").dataset
    of_target = experiment(data=frame, target="y").dataset

    def load(frame, **options):
        dataset = of_target if frame.y.dtype.kind == "f" else of_classes
        return replace(dataset, in_memory=frame, **options).load(Path(), "test")

    return load


def shared_between_splits(data, units):
    train, test = (set(np.asarray(units)[data.splits[name].ids]) for name in ("train", "test"))
    return train & test


def machines(count=30, rows=15, first=0, seed=0):
    random = np.random.default_rng([seed, first])
    units = pd.DataFrame(random.normal(size=(count, 3)), columns=list("abc"))
    units["y"] = units.a + 2 * random.normal(size=count)
    table = units.loc[units.index.repeat(rows)]
    names = [f"M{first + unit}" for unit in table.index]
    table = (table + 0.1 * random.normal(size=table.shape)).round(4)
    return table.assign(machine_id=names).reset_index(drop=True)


def patients(count, visits, first=0, seed=0):
    """Return patients, each with a class that its inputs hint at and nearly equal visits."""
    table = machines(count, visits, first, seed).rename(columns={"machine_id": "who"})
    return table.assign(y=np.where(table.groupby("who").y.transform("mean") > 0, "yes", "no"))


def shots(root, parts=60, copies=4):
    """Save parts of random classes, each shot several times. Return the part of each file."""
    random = np.random.default_rng(0)
    for part in range(parts):
        pattern = np.kron(random.integers(40, 200, (4, 4, 3)), np.ones((8, 8, 1)))
        (folder := root / random.choice(["a", "b"])).mkdir(parents=True, exist_ok=True)
        for shot in range(copies):
            picture = Image.fromarray((pattern + 12 * shot / copies).astype("uint8"))
            picture.save(folder / f"p{part}-{shot}.jpg", quality=95 - 5 * (shot % 4))
    return np.array([file.name.split("-")[0] for file in sorted(root.rglob("*.jpg"))])


def views(n_scenes=50, n_views=4):
    """Return the views of scenes, which share only their colours, and the scene of each."""
    random = np.random.default_rng(0)
    scenes = np.arange(n_scenes).repeat(n_views)
    palettes = random.integers(256, size=(n_scenes, 6, 3), dtype=np.uint8)
    patches = palettes[scenes[:, None, None], random.integers(6, size=(len(scenes), 12, 12))]
    return patches.repeat(4, axis=1).repeat(4, axis=2), scenes


@pytest.mark.parametrize("ids", ["text", "number", "scattered"])
@pytest.mark.parametrize("count", [8, 30, 150])
def test_units_are_found_whatever_their_column_is_called(loaded, count, ids):
    frame = simulations.units(count, count=count, ids=ids, spread=0.1).table
    assert not shared_between_splits(loaded(frame), frame.iloc[:, -2])


@pytest.mark.parametrize("drop", ["by option", "from the file"])
def test_dropping_the_id_leaves_no_leak(table, drop):
    frame = machines()
    if drop == "by option":
        data = table(frame, drop=["machine_id"])
    else:
        data = table(frame.drop(columns="machine_id"))
    assert len(shared_between_splits(data, frame.machine_id)) <= (drop == "from the file")


@pytest.mark.parametrize("kind", simulations.CLOCKS)
def test_an_order_in_time_is_found_however_it_is_written(table, kind):
    for seed in (0, 1):
        simulated = simulations.trend(seed, has_classes=bool(seed), kind=kind)
        assert "split_in_time" in [note.code for note in table(simulated.table).notes]


@pytest.mark.parametrize("kind", ["date", "quarter", "week", "year and month", "seconds"])
def test_the_latest_periods_are_tested_and_later_ones_can_be_predicted(evaluated, kind):
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(336, 4)).cumsum(0).round(3))
    frame = walks.set_axis(list("abcy"), axis=1).assign(**simulations.clock(kind, 336))
    shuffled = frame[:300].sample(frac=1, random_state=0)
    result = evaluated(*BOOSTING, data=shuffled, target="y")
    assert set(shuffled.index[result.predictions["test"].ids]) == set(range(240, 300))
    assert np.isfinite(result.model.predict(frame[300:].drop(columns="y")).mean).all()


def test_a_number_that_is_found_to_be_the_time_keeps_its_place_in_an_array(evaluated):
    frame = points(300).assign(y=np.arange(300) / 10)
    frame = frame.assign(y=frame.y + frame.a, day=np.arange(300))[["a", "day", "b", "c", "y"]]
    result = evaluated(*BOOSTING, data=frame, target="y")
    assert result.record.time_column == "day"
    model = result.model
    inputs = frame.drop(columns="y")
    np.testing.assert_allclose(model.predict(inputs.to_numpy()).mean, model.predict(inputs).mean)


@pytest.mark.parametrize("kind", ["rounded", "jittered", "batch", "rounded batch"])
def test_near_copies_stay_together(table, kind):
    frame = simulations.near_copies(0, has_classes=False, kind=kind).table
    assert len(shared_between_splits(table(frame), frame.y)) <= 1  # the target names the original


@pytest.mark.parametrize("copies", [4, 30])
def test_repeated_shots_stay_together(read, tmp_path, copies):
    parts = shots(tmp_path / "shots", 240 // copies * (1 + (copies > 4)), copies)
    assert not shared_between_splits(read("image_folder", tmp_path / "shots"), parts)
    assert shared_between_splits(read("image_folder", tmp_path / "shots", group=None), parts)


@pytest.mark.parametrize("form", ["folder", "table", "bytes", "standardised", "target"])
def test_views_of_one_scene_stay_together(read, table, tmp_path, form):
    images, scenes = views()
    labels = scenes // 10
    files = [tmp_path / "views" / str(label) / f"{row:03}.png" for row, label in enumerate(labels)]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    if form == "folder":
        data = read("image_folder", tmp_path / "views")
    elif form == "table":
        data = table(pd.DataFrame({"file": files, "y": labels.astype(str)}), time=None)
    elif form == "target":
        data = experiment("dataset.time=null", data=images, target=scenes / 7).data()
    else:
        inputs = images if form == "bytes" else (images - 120.0) / 60
        data = experiment("dataset.time=null", data={"x": inputs, "y": labels}).data()
    assert not shared_between_splits(data, scenes)
    assert "150 photos look like further shots" in " ".join(map(str, data.notes))


def test_a_test_folder_of_new_scenes_does_not_hide_the_views_in_training(read, tmp_path):
    images, scenes = views(n_scenes=820)
    is_tested = scenes >= 20
    for row in np.flatnonzero(~is_tested | (np.arange(len(scenes)) % 4 == 0)):
        folder = tmp_path / "views" / ("test" if is_tested[row] else "train") / str(scenes[row] % 5)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[row]).save(folder / f"{scenes[row]}-{row}.png")
    data = read("image_folder", tmp_path / "views")
    train = data.splits["train"]
    assert len(np.unique(train.groups)) == len(train) / 4
    assert not data.warnings


def test_shared_colours_that_tell_no_label_leave_the_split_random():
    images, _ = views()  # as if different things lay on each of some floors
    labels = np.random.default_rng(1).integers(5, size=len(images))
    assert not experiment(data={"x": images, "y": labels}).data().split_by


def test_the_many_bursts_of_one_scene_stay_together():
    random = np.random.default_rng(0)
    scene_of_burst = np.concatenate([np.arange(15).repeat(25), 15 + np.arange(375)])
    bursts = random.normal(size=(390, 64))[scene_of_burst] + random.normal(0, 0.4, (750, 64))
    colours = bursts.repeat(4, axis=0) + random.normal(0, 0.05, (3000, 64))
    scenes = scene_of_burst.repeat(4)
    groups = find_repeated_shots(Rows(scenes % 5, colours=colours), None)
    assert np.array_equal(np.unique(groups, return_inverse=True)[1], scenes)


def test_views_at_other_exposures_stay_together():
    images, scenes = views()
    exposures = np.random.default_rng(1).uniform(0.6, 1, (len(images), 1, 1, 1))
    arrays = {"x": (exposures * images).astype(np.uint8), "y": scenes % 5}
    assert not shared_between_splits(experiment("dataset.time=null", data=arrays).data(), scenes)


def test_copies_in_other_colours_stay_with_the_views():
    images, scenes = views()
    originals = np.arange(0, len(images), 2)
    images = np.concatenate([images, images[originals, ..., ::-1]])
    scenes = np.concatenate([scenes, scenes[originals]])
    data = experiment("dataset.time=null", data={"x": images, "y": scenes % 5}).data()
    assert not shared_between_splits(data, scenes)


def test_colours_give_the_hellinger_distance_without_the_padding():
    first, second = np.full((2, 3, 60, 60), PADDING_SHADE, np.uint8)
    red, blue = np.array([[200, 20, 20], [20, 20, 200]])[:, :, None, None]
    first[:, :10], first[:, 10:40] = red, blue  # a quarter red
    second[:, :45], second[:, 45:] = red, blue  # three quarters
    distance = np.linalg.norm(to_colours(first) - to_colours(second))
    assert distance == pytest.approx(2**0.5 * (0.75**0.5 - 0.25**0.5), rel=0.1)


def test_an_image_of_nothing_but_padding_has_no_colours():
    assert not to_colours(np.full((3, 60, 60), PADDING_SHADE, np.uint8)).any()


def test_a_folder_takes_its_groups_from_a_pattern(read, tmp_path):
    parts = shots(tmp_path / "shots")
    data = read("image_folder", tmp_path / "shots", group=r"p(\d)")
    assert not shared_between_splits(data, [part[1] for part in parts])
    for pattern, words in (("cam", "does not match a/p"), ("p(", "no regular expression")):
        with pytest.raises(UserError, match=words):
            read("image_folder", tmp_path / "shots", group=pattern)


def test_a_given_test_folder_that_repeats_the_training_shots_is_named(read, tmp_path):
    shots(tmp_path / "shots" / "train")
    for file in list(tmp_path.rglob("*-0.jpg")):
        (folder := tmp_path / "shots" / "test" / file.parent.name).mkdir(
            parents=True, exist_ok=True
        )
        file.rename(folder / file.name)
    (warning,) = read("image_folder", tmp_path / "shots").warnings
    assert (warning.code, warning.fields) == ("test_shares_groups", {"count": 60, "total": 60})


def test_arrays_take_groups_and_times():
    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(600, 4)), "y": random.integers(2, size=600)}
    groups, times = np.char.add("g", random.integers(60, size=600).astype(str)), np.arange(600)
    assert not experiment(data=arrays).data().split_by
    data = experiment(data=arrays | {"groups": groups, "times": times}).data()
    assert not shared_between_splits(data, groups)
    assert data.splits["train"].ids.max() < data.splits["test"].ids.min()
    with pytest.raises(UserError, match="one row per example"):
        experiment(data=arrays | {"groups": groups[1:]}).data()


def test_independent_rows_keep_their_random_split(loaded):
    changed = [seed for seed in range(60) if loaded(simulations.independent(seed)).split_by]
    assert len(changed) <= 3


@pytest.mark.parametrize("staggered", [False, True])
def test_groups_and_time_together_score_later_rows_of_new_groups(staggered):
    random = np.random.default_rng(0)
    groups = random.integers(40, size=1000)
    times = random.integers(100, size=1000) + 50 * staggered * groups
    pool = Split(np.zeros(1000), np.zeros(1000), np.arange(1000), groups=groups, times=times)
    splits = split_up(pool, {"test": 0.2, "val": 0.1, "cal": 0.1}, seed=0)
    folds = split_into_folds(pool, 5)
    pairs = [(splits["train"].ids, splits[name].ids) for name in ("val", "cal", "test")]
    for train, scored in [*pairs, *folds]:
        assert len(train) > 250
        assert times[train].max() < times[scored].min()
        assert not set(groups[train]) & set(groups[scored])
    assert sorted(np.concatenate([fold.scored for fold in folds])) == list(scored_rows(pool))


@pytest.mark.parametrize("named", [{}, {"group": "who"}, {"group": "who", "time": "seen"}])
def test_dates_and_repeated_patients_are_both_kept_apart(table, named):
    frame, days = machines(100, 6), np.random.default_rng(0).integers(700, size=600)
    frame = frame.rename(columns={"machine_id": "who"}).assign(
        y=frame.y + days / 100, seen=(pd.Timestamp("2022") + pd.to_timedelta(days, "D")).astype(str)
    )
    data = table(frame, **named)
    assert data.split_by == "by who and in the order of seen"
    assert not shared_between_splits(data, frame.who)
    assert days[data.splits["train"].ids].max() < days[data.splits["test"].ids].min()


@pytest.mark.parametrize(
    "simulate", [simulations.units, simulations.trend, simulations.near_copies]
)
def test_the_accuracy_on_the_folds_is_that_on_fresh_rows(loaded, simulate):
    """The model is the nearest neighbour, so that only our folds are on trial."""
    stated, at_random, real = [], [], []
    for seed in range(20):
        known, fresh = simulate(seed)
        pool = loaded(known, test=0, val=0, cal=0).splits["train"]
        x, y = known.select_dtypes("float").to_numpy(), known.y.to_numpy(str)

        def predicted(train, inputs, x=x, y=y):
            _, nearest = KDTree(x[train]).query(inputs)
            return y[train][nearest]

        for accuracies, split in (
            (stated, pool),
            (at_random, replace(pool, groups=None, times=None)),
        ):
            folds = [
                (pool.ids[train], pool.ids[scored]) for train, scored in split_into_folds(split, 4)
            ]
            hits = [predicted(train, x[scored]) == y[scored] for train, scored in folds]
            accuracies.append(np.concatenate(hits).mean())
        real.append(
            np.mean(predicted(pool.ids, fresh.select_dtypes("float").to_numpy()) == fresh.y)
        )
    assert np.mean(stated) == pytest.approx(np.mean(real), abs=0.05)
    assert np.mean(at_random) > np.mean(real) + 0.1


def test_choose_states_the_figures_on_new_machines_and_on_known_ones(cli):
    saved(Path("t.csv"), machines())
    data = ("dataset=table", "dataset.path=t.csv", "dataset.target=y")
    cli("choose", *FOREST, *data, *QUIET)
    choice = json.loads(Path("outputs/chosen/choice.json").read_text())
    later = pd.concat([machines(first=first) for first in (30, 60, 90)])
    result = uqbench.load("outputs/chosen").predict(later.drop(columns="y"))
    assert choice["test"]["rmse"] == pytest.approx(np.std(result.mean - later.y), rel=0.3)
    assert later.y.between(result.low, result.high).mean() >= 0.8
    (sentence,) = (text for text in choice["reasons"] if "of a known machine_id" in text)
    assert float(sentence.split("RMSE ")[1].split(". ")[0]) < choice["test"]["rmse"] / 2


def test_choose_keeps_the_blend_in_time_and_follows_a_trend_as_far_as_it_was_tested(cli):
    frame = points(560).assign(when=pd.date_range("2020", periods=560).astype(str))
    frame["t"] = frame.a + np.arange(560) * 0.03 + points(560, 1).a / 2
    members = ("method=gp,table_network", "+for_method={gp:{steps:10},table_network:{steps:400}}")
    choice = uqbench.choose(*members, *QUIET, data=frame[:500], target="t")
    assert choice.method == "blend"
    stated = json.loads((choice.path / "choice.json").read_text())["test"]["rmse"]
    model = choice.load()
    assert np.sqrt(np.mean((model.predict(frame[500:]).mean - frame.t[500:]) ** 2)) < 1.3 * stated
    far = model.predict(frame[:2].assign(a=0, b=0, c=0, when=["2030-01-07", "2036-01-07"])).mean
    assert far[0] == pytest.approx(far[1])


def test_a_city_stays_an_input_and_its_second_figure_is_stated(cli):
    random = np.random.default_rng(0)
    city, frame = random.integers(25, size=1000), points(1000)
    signal = frame.a + 3 * random.normal(size=25)[city]
    frame = frame.assign(town=[f"T{k}" for k in city], y=np.where(signal > 0, "yes", "no"))
    choice = uqbench.choose(*LOGISTIC, *QUIET, data=frame, label="y")
    assert not json.loads((choice.path / "run.json").read_text())["split_by"]
    (sentence,) = (text for text in choice.reasons if "On rows with a new town" in text)
    assert float(sentence.split("accuracy ")[1].split(". ")[0]) < 0.7
    assert "dataset.group=town" in sentence


def amounts(size=800):
    frame = points(size)
    return frame.assign(t=50 + 2 * frame.a + frame.b + np.random.default_rng(5).normal(size=size))


def test_calibrate_leaves_out_the_rows_that_the_model_has_seen(cli):
    frame = amounts(1600)
    for name, rows in (("t", frame[:500]), ("grown", frame[:600])):
        saved(Path(f"{name}.csv"), rows)
    cli("choose", *FOREST, "dataset=table", "dataset.path=t.csv", "dataset.target=t", *QUIET)
    said = cli("calibrate", "outputs/chosen", "grown.csv", "--out", "new").out
    assert "Left out 500 rows" in said
    result = uqbench.load("new").predict(frame[600:])
    assert frame.t[600:].between(result.low, result.high).mean() > 0.83
    again = cli("calibrate", "new", "t.csv", "--out", "again", status=1)
    assert "training rows" in again.message


def test_rows_that_are_equal_by_chance_still_calibrate(evaluated, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.choice(list("pqrs"), (1000, 4)), columns=list("abcd"))
    frame["y"] = (frame.a == "p") ^ (random.random(1000) < 0.1)
    model = evaluated(*LOGISTIC, data=frame[:500], label="y").model
    folder = model.calibrate(frame[500:]).save(tmp_path / "new")
    record = json.loads((folder / "run.json").read_text())
    assert record["calibrated_on"] == 500


@pytest.mark.parametrize(("first", "warns"), [(100, True), (500, False)])
def test_wrap_says_if_most_rows_are_training_rows(cli, capsys, first, warns):
    frame = amounts(1000)
    forest = RandomForestRegressor(30, random_state=0).fit(frame[:500][list("abc")], frame.t[:500])
    uqbench.wrap(forest, data=frame[first : first + 500], target="t")
    assert ("own training rows" in " ".join(capsys.readouterr().err.split())) == warns


@pytest.mark.parametrize("has_id", [True, False])
def test_wrap_does_not_flag_new_patients(cli, has_id):
    columns, shares = ["a", "b", "c"], []
    train, new = patients(200, 1, first=100), patients(400, 1, first=500)
    forest = RandomForestClassifier(10, random_state=0).fit(train[columns], train.y)
    for seed in range(3):
        held_out = patients(40, 8, seed=seed)
        model = uqbench.wrap(forest, data=held_out[[*columns, "y", *["who"] * has_id]], label="y")
        shares.append(model.predict(new[columns]).is_ood.mean())
    assert np.mean(shares) < 0.15


@pytest.mark.parametrize("group", ["who", "auto"])
def test_calibrate_counts_a_patient_once(evaluated, group):
    frame = answers(2600).assign(who=np.arange(2600) // 2 * 7 % 1300)
    result = evaluated(*LOGISTIC, f"dataset.group={group}", data=frame[:2000], label="y")
    model = result.model
    visits = frame[2000:2015].loc[np.repeat(np.arange(2000, 2015), 40)].reset_index(drop=True)
    noise = 0.05 * points(600, 3)
    visits = visits.assign(**{name: visits[name] + noise[name] for name in "abc"})
    few = model.calibrate(visits.assign(who=visits.index // 40), "metrics.max_error=0.15")
    assert few.predict(frame).defer.all()  # 15 patients can guarantee nothing
    assert not model.calibrate(frame[2000:], "metrics.max_error=0.15").predict(frame).defer.all()
