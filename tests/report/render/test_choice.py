"""What the page and the terminal say of the model that `choose` built."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

from tests.report.simulated import store_runs
from uqbench.core.roles import Role
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.reporting.confusions import Confusions
from uqbench.results.folder import RunFolder

HERE = ("figures=false", "workers=1")


def page():
    return Path("outputs/report/index.html").read_text("utf-8")


def opening():
    return html.unescape(page().partition("<header>")[2].partition("</header>")[0])


def choice():
    return json.loads(Path("outputs/chosen/choice.json").read_text())


def outputs_of(labels, answers, count):
    log_probs = np.log(0.5 * np.eye(count)[answers] + 0.5 / count)
    return ClassificationOutputs(Role.TEST, log_probs, labels, np.arange(len(labels)), {})


def test_a_few_classes_get_the_matrix_of_scikit_learn():
    labels, answers = np.random.default_rng(0).integers(3, size=(2, 200))
    confusions = Confusions.count(outputs_of(labels, answers, 3), "abc")
    assert confusions.fits_a_matrix
    shares = [[cell.share for cell in row] for row in confusions.rows]
    np.testing.assert_allclose(shares, confusion_matrix(labels, answers, normalize="true"))
    assert confusions.errors == (labels != answers).sum()


def test_a_hundred_classes_get_their_commonest_mistakes():
    labels = np.repeat(np.arange(100), 10)
    answers = labels.copy()
    answers[::10] = (labels[::10] + 1) % 100
    answers[70:76], answers[420:424] = 3, 99
    confusions = Confusions.count(outputs_of(labels, answers, 100), list(map(str, range(100))))
    assert not confusions.fits_a_matrix
    assert confusions.commonest[:2] == [("7", "3", 6, 0.6), ("42", "99", 4, 0.4)]
    assert len(confusions.commonest) < 20


def test_the_photos_that_deserve_a_look_are_named_only_on_request(cli):
    random = np.random.default_rng(0)
    for name, level in {"dark": 60, "light": 190}.items():
        Path("photos", name).mkdir(parents=True)
        for index in range(30):
            pixels = random.normal(level, 12, (6, 6)).astype(np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{index}.png")
    Path("photos/light/0.png").rename("photos/dark/<b>misfiled.png")
    stripes = np.tile(np.array([255, 90], np.uint8), (6, 3))
    Image.fromarray(stripes).save("photos/light/stripes.png")
    words = ("choose", "dataset=image_folder", "dataset.path=photos", "dataset.group=null", *HERE)
    words += ("method=softmax", "backbone=identity", "trainer.lr=0.05", "trainer.epochs=20")

    cli(*words)
    assert "<h3>Confusions</h3>" in page()
    assert not any(part in page() for part in ("misfiled", "stripes", "<img"))

    cli(*words, "examples=true")
    assert "<b>" not in page()
    galleries = re.findall(r'<ol class="thumbnails">(.*?)</ol>', page())
    errors, unfamiliar = (re.findall("<small>(.*?)</small>", items) for items in galleries)
    assert html.unescape(errors[0]) == "dark/<b>misfiled.png"
    assert unfamiliar[0] == "light/stripes.png"
    tested = RunFolder(Path("outputs/chosen")).predictions("test")
    assert len(errors) == tested.losses.sum()


def patients(noise_for_women):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=600), "sex": np.tile(["woman", "man"], 300)})
    noise = np.where(frame.sex == "woman", noise_for_women, 0.1) * random.normal(size=600)
    return frame.assign(ill=np.where(frame.a + noise > -0.2, "yes", "no"))


def choose_on(cli, frame):
    frame.to_csv("patients.csv", index=False)
    data = ("dataset=table", "dataset.path=patients.csv", "dataset.label=ill", "metrics.by=[sex]")
    return cli("choose", *data, "method=logistic", *HERE).out


@pytest.mark.parametrize("noise_for_women", [4, 0.1])
def test_it_names_its_data_a_guess_and_a_group_that_it_fails(cli, noise_for_women):
    frame = patients(noise_for_women)
    answer = " ".join(choose_on(cli, frame).rpartition("A model that")[2].split())
    is_right = RunFolder(Path("outputs/chosen")).predictions("test")
    by_sex = pd.Series(is_right.correct).groupby(frame.sex[is_right.ids].to_numpy()).mean()
    unequal = f"only {by_sex.woman:.0%} where sex is woman, against {by_sex.man:.0%}"
    for text in (answer, opening()):
        assert "predicts ill in patients" in text
        assert f"guessing “yes” is right on {(frame.ill == 'yes').mean():.1%}" in text
        assert (unequal in text) == (noise_for_women > 1)
    assert len(answer) < 600
    assert "logistic: Logistic regression" in answer
    assert "cannot tell when it is wrong" not in opening()


def test_a_confidence_that_finds_no_errors_is_called_weak(cli):
    frame = patients(0.1)
    choose_on(cli, frame.assign(ill=frame.ill.sample(frac=1, random_state=0).to_numpy()))
    assert "cannot tell when it is wrong" in " ".join(choice()["topics"]["Where it is weak"])


def test_a_later_sweep_opens_the_page_and_the_choice_keeps_its_name(cli):
    choose_on(cli, patients(0.1))
    for method in ("softmax", "ddu"):
        for folder in store_runs(Path("outputs"), method):
            folder.write_record(folder.record().model_copy(update={"finished_at": "2999"}))
    cli("report")
    assert "Which method should you use?" in opening()
    assert "patients" not in opening()
    assert "predicts ill in patients, from an earlier" in page()
    choose_on(cli, patients(0.1))
    assert "<h1>A model that predicts ill in patients</h1>" in opening()
