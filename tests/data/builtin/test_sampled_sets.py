"""The sets of the suites of photos and texts: their download, their sample and their splits."""

import hashlib
import shutil
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support import experiment
from uqbench import UserError
from uqbench.config.suites import as_override, read_suite
from uqbench.data.builtin import downloads, photo_sets
from uqbench.data.builtin.downloads import RemoteFolder
from uqbench.data.builtin.examples import Example, sample
from uqbench.data.builtin.photo_sets import PHOTO_SETS, PhotoSet
from uqbench.data.builtin.text_sets import TEXT_SETS


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The address of a server of tmp_path, where repo/photos has two photos and a stray file."""
    for name in ("cat/1.jpg", "dog/2.jpg", "dog/notes.txt"):
        file = tmp_path / "repo/photos" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "_RETRIES", 0)
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def pets(*urls):
    names = ("cat/1.jpg", "dog/2.jpg")
    listing = "".join(f"{hashlib.sha256(name.encode()).hexdigest()}  {name}\n" for name in names)
    checksum = hashlib.sha256(listing.encode()).hexdigest()
    remote = RemoteFolder(dict.fromkeys(urls, "*/photos"), ["*/*.jpg"], checksum)
    return PhotoSet("pets", "nobody", remote, photo_sets._eurosat)


def packed(folder, name):
    kind = "zip" if name.endswith(".zip") else "gztar"
    Path(shutil.make_archive(str(folder / "archive"), kind, folder, "repo")).rename(folder / name)


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_an_archive_is_checked_by_its_files_and_only_those_are_kept(host, tmp_path, name):
    packed(tmp_path, name)
    data_dir = tmp_path / "data"
    with pytest.raises(UserError, match=r"missing, and dataset\.download is false"):
        pets(f"{host}/{name}").examples(data_dir, download=False)
    cat, dog = pets(f"{host}/{name}").examples(data_dir, download=True)
    assert (cat.label, Path(dog.input).read_text()) == ("cat", "dog/2.jpg")
    assert not list(data_dir.rglob("notes.txt"))

    Path(dog.input).write_text("dog")  # cut short
    pets(f"{host}/{name}").examples(data_dir, download=True)
    assert Path(dog.input).read_text() == "dog/2.jpg"


def test_a_mirror_with_other_files_is_passed_over(host, tmp_path):
    packed(tmp_path, "right.zip")
    (tmp_path / "repo/photos/cat/1.jpg").write_text("another cat")
    packed(tmp_path, "wrong.zip")
    (tmp_path / "broken.zip").write_text("a page that asks for a login")
    bad = [f"{host}/{name}.zip" for name in ("wrong", "broken", "absent")]
    with pytest.raises(UserError, match=r"wrong\.zip: .*checksum.*broken\.zip: .*absent\.zip: "):
        pets(*bad).examples(tmp_path / "data", download=True)
    assert not list((tmp_path / "data").rglob("*.jpg"))
    assert len(pets(*bad, f"{host}/right.zip").examples(tmp_path / "data", download=True)) == 2


def shots(count, part="", per_group=1):
    """Return examples of which a quarter are of the class `rare`."""
    labels = ["rare" if index // per_group % 4 == 0 else "common" for index in range(count)]
    return [
        Example(f"{part}{index}", label, f"{part}{index // per_group}", part)
        for index, label in enumerate(labels)
    ]


def test_a_sample_has_whole_groups_in_the_proportions_of_the_classes():
    examples = shots(1200, per_group=3)
    small, large = sample(examples, 120), sample(examples, 600)
    assert Counter(example.label for example in small) == {"common": 90, "rare": 30}
    assert set(Counter(example.group for example in small).values()) == {3}
    assert set(small) < set(large)
    assert set(sample(examples[::-1], 120)) == set(small)
    assert set(sample(examples, None)) == set(examples)


def test_each_official_split_has_its_share_of_a_sample():
    examples = [*shots(500, "train"), *shots(500, "test"), *shots(500, "shifted_sketch")]
    parts = Counter(example.part for example in sample(examples, 119))
    assert parts == {"train": 84, "test": 35, "shifted_sketch": 17}


@pytest.fixture
def toy_sets(tmp_path, monkeypatch):
    """Stand-ins for three sets. Each photo is one grey, and those of a group are equal."""

    class Listed:
        credit = "nobody"

        def __init__(self, *examples):
            self.listed = [example._replace(input=drawn(example)) for example in examples]

        def examples(self, data_dir, download):
            return self.listed

    greys = {}
    (tmp_path / "photos").mkdir()

    def drawn(example):
        file = tmp_path / "photos" / f"{example.input}.png"
        Image.new("L", (4, 4), greys.setdefault(example.group, len(greys))).save(file)
        return str(file)

    monkeypatch.setitem(PHOTO_SETS, "pacs", Listed(*shots(180, "", 3), *shots(20, "shifted_a")))
    monkeypatch.setitem(PHOTO_SETS, "clothing", Listed(*shots(40, "train"), *shots(20, "test")))
    official = [*shots(40, "train"), *shots(20, "val"), *shots(20, "test")]
    monkeypatch.setitem(PHOTO_SETS, "groceries", Listed(*official))
    return greys


def greys_by_split(tmp_path, *words):
    words = ("dataset=public_photos", "dataset.size=4", f"data_dir={tmp_path}", *words)
    data = experiment(*words).data()
    splits = data.splits | {f"valood_{name}": split for name, split in data.val_ood.items()}
    return data, {name: set(split.inputs.ravel().tolist()) for name, split in splits.items()}


def test_splits_share_no_group_and_all_seeds_share_the_sample(toy_sets, tmp_path):
    words = ("dataset.source=pacs", "dataset.limit=140", "dataset.borrow=[clothing]")
    data, first = greys_by_split(tmp_path, *words)
    _, second = greys_by_split(tmp_path, *words, "dataset.split_seed=1")
    assert all(not a & b for a, b in combinations(first.values(), 2))
    assert first["test"] != second["test"]
    assert set().union(*first.values()) == set().union(*second.values())
    assert data.ood_groups == {"far": ("clothing",)}
    shifted = data.splits["shifted_a"]
    is_rare = [toy_sets[f"shifted_a{index}"] for index in range(0, 20, 4)]
    assert shifted.labels.tolist() == np.isin(shifted.inputs[:, 0, 0, 0], is_rare).tolist()

    _, for_val = greys_by_split(tmp_path, *words, "evaluate=val")
    tested = first["test"] | first["ood_clothing"] | first["shifted_a"]
    assert not tested & set().union(*for_val.values())
    assert for_val["ood_clothing"] == first["valood_clothing"]


def test_official_validation_examples_serve_val_and_cal_or_else_training(toy_sets, tmp_path):
    def official(part):
        return {grey for group, grey in toy_sets.items() if group.startswith(part)}

    _, splits = greys_by_split(tmp_path, "dataset.source=groceries")
    assert (splits["train"], splits["test"]) == (official("train"), official("test"))
    assert splits["val"] | splits["cal"] == official("val")
    assert len(splits["val"]) == len(splits["cal"]) == 10
    words = ("dataset.source=groceries", "dataset.val=0", "dataset.cal=0")
    assert greys_by_split(tmp_path, *words)[1]["train"] == official("train") | official("val")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["dataset.source=cats"], "dataset.source names cats, but takes: clothing, eurosat"),
        (["dataset.source=pacs", "dataset.borrow=[cats]"], "dataset.borrow names cats"),
        (["dataset.source=pacs", "dataset.borrow=[pacs]"], "the data set itself"),
    ],
)
def test_a_wrong_name_is_refused_before_any_download(words, cause):
    with pytest.raises(UserError, match=cause):
        experiment("dataset=public_photos", "dataset.download=false", *words).data()


def test_groups_follow_from_the_names_of_the_files():
    def groups(name, *paths):
        examples = PHOTO_SETS[name].describe(Path(), [Path(path) for path in paths])
        return np.unique([example.group for example in examples], return_inverse=True)[1].tolist()

    hands = ["0/IMG_11.JPG", "9/IMG_21.JPG", "0/IMG_22.JPG", "1/IMG_23.JPG"]
    assert groups("signs", *hands) == [0, 0, 1, 1]
    tiles = [f"MT_Free/Imgs/exp1_num_{number}.jpg" for number in (1000, 1300, 1600, 3000)]
    assert groups("tiles", *tiles) == [0, 0, 0, 1]


@pytest.mark.parametrize(("suite", "sets"), [("photos", PHOTO_SETS), ("texts", TEXT_SETS)])
def test_the_suites_hold_out_the_classes_that_their_rule_names(real_data, suite, sets):
    if not (real_data / "photos").is_dir():
        pytest.skip("set UQBENCH_DATA to a folder that holds the suites' photos and texts")
    entries = read_suite(suite, None)
    assert [entry["source"] for entry in entries] == list(sets)
    for entry in entries:
        if "holdout" in entry:
            examples = sets[entry["source"]].examples(real_data, download=False)
            assert entry["holdout"] == sorted({example.label for example in examples})[2::5]


def test_a_set_of_texts_has_near_and_far_sets_and_repeats_no_text(real_data):
    if not (real_data / "published/TREC.train.all").exists():
        pytest.skip("set UQBENCH_DATA to a folder that holds the suite's texts")
    *_, trec = read_suite("texts", None)
    words = [as_override(key, value) for key, value in trec.items() if key != "dataset"]
    data = experiment("dataset=public_texts", "dataset.download=false", *words).data()
    assert data.ood_groups == {"near": ("holdout",), "far": ("sst5", "banking77")}
    texts = [text for split in data.splits.values() for text in split.inputs["text"]]
    assert len(set(texts)) == len(texts)
    test = data.splits["test"]
    asked = list(test.inputs["text"]).index("How far is it from Denver to Aspen ?")
    assert data.class_names[test.labels[asked]] == "number"


def test_a_set_of_texts_is_evaluated_though_it_has_no_table(evaluated, monkeypatch):
    words = {"cat": "purrs and naps", "dog": "barks and runs"}
    texts = [
        Example(f"{words[pet]} {day}", pet, f"{pet}{day}") for pet in words for day in range(40)
    ]
    listed = SimpleNamespace(credit="nobody", examples=lambda data_dir, download: texts)
    monkeypatch.setitem(TEXT_SETS, "trec", listed)
    data = ("dataset=public_texts", "dataset.source=trec", "backbone.name=tfidf")
    assert evaluated("method=logistic", *data).metrics["accuracy"] == 1
