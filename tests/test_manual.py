"""The manual's walkthroughs run as they are printed, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqbench
from tests.support import QUICK, ROOT, runs

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    return re.findall(rf"```({languages})\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def follow(cli, capsys, monkeypatch, tmp_path, no_figure_files):
    """Runs blocks in order, and gives the names of their code and all that they print."""
    monkeypatch.syspath_prepend(tmp_path)

    def run(steps, further=()):
        names, printed = {}, []
        for language, code in steps:
            if module := re.match(r"# (\w+\.py)\n", code):
                Path(module[1]).write_text(code)
            elif language == "python":
                exec(code, names)
                printed.append(capsys.readouterr().out)
            else:
                lines = code.replace("\\\n", "").splitlines()
                printed += [command(*shlex.split(line), further=further) for line in lines]
        return names, " ".join(" ".join(printed).split())

    def command(program, *words, further):
        words = [str(next(Path().glob(word))) if "*" in word else word for word in words]
        if program == "uqbench":
            trains = "-m" in words or "=" in words[0]
            return cli(*words, *further * trains).out
        monkeypatch.setattr(sys, "argv", words)
        runpy.run_path(words[0], run_name="__main__")
        return capsys.readouterr().out

    yield run
    sys.modules.pop("my_nets", None)


def test_the_readmes_python_gives_probabilities_sets_and_flags(follow):
    (code,) = blocks("../README", "python")
    names, _ = follow([code])
    answers = names["classifier"].model_.predict(names["X"]).to_frame()
    assert {"prob_0", "conformal_set", "is_ood"} <= set(answers)
    assert names["classifier"].score(names["X"], names["y"]) > 0.95


def test_benchmarking_ends_in_a_table_for_a_paper(follow, real_data):
    _, printed = follow(blocks("benchmark", "sh"), QUICK)
    assert "Overall, on 11 data sets" in printed
    ranked = set(pd.read_csv("tables/report/overall.csv").label)
    assert {"softmax", "ddu", "gvbll", "choose"} <= ranked
    assert "AUROC" in Path("tables/report/table.tex").read_text()


def test_a_table_becomes_a_shipped_model(follow):
    pytest.importorskip("onnxruntime")
    _, printed = follow(blocks("first-run", "python|sh"))
    for part in ("benign (315), malignant (185)", "Where it is weak", "No drift found, in 69"):
        assert part in printed
    ours, shipped = pd.read_csv("predictions.csv"), pd.read_csv("shipped.csv")
    pd.testing.assert_frame_equal(ours, shipped, atol=1e-4)
    assert (ours["class"] == pd.read_csv("new.csv").diagnosis).mean() > 0.95


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
def test_a_wrapped_forest_catches_bad_inputs_and_opens_again(follow):
    names, printed = follow(blocks("your-model", "python"))
    _, (_, caught), _ = blocks("your-model", "text")
    assert " ".join(caught.split()) in printed
    assert len(names["results"].leaderboard()) == 3
    again = uqbench.load("wrapped", trust_code=True).predict(names["new"])
    assert again.to_frame().equals(names["model"].predict(names["new"]).to_frame())
    assert (again.labels == names["y"][names["new"].index]).mean() > 0.9


def test_a_folder_of_photos_becomes_a_served_model(follow, real_data, resnet_weights):
    pytest.importorskip("onnxruntime")
    for name in ("airplane", "frog"):  # these stand in for the flowers, which are a download
        Path("flower_photos", name).mkdir(parents=True)
        for file in sorted((real_data / "cifar10-jpeg" / "train" / name).iterdir())[:45]:
            shutil.copy(file, f"flower_photos/{name}/{name}{file.stem}.jpg")
    quickly = "uqbench choose backbone=pretrained backbone.size=32 figures=false"
    steps = blocks("photos", "python|sh")
    follow([(language, code.replace("uqbench choose", quickly)) for language, code in steps])
    ours, shipped = pd.read_csv("predictions.csv"), pd.read_csv("answers.csv")
    assert len(ours) == 11
    assert ours["class"].equals(shipped["class"])

    asking = (
        "import io, serve, sys\n"
        "for body in (sys.stdin.buffer.read(), b'no photo'):\n"
        "    request = {'wsgi.input': io.BytesIO(body), 'CONTENT_LENGTH': len(body)}\n"
        "    print(serve.app(request, lambda status, _: print(status))[0].decode())"
    )
    photo = Path("new_photos", ours.input[0]).read_bytes()
    said = subprocess.check_output([sys.executable, "-c", asking], input=photo).decode()
    status, answer, refusal, _ = said.splitlines()
    assert (status, refusal) == ("200 OK", "400 Bad Request")
    assert json.loads(answer) == {"class": ours["class"][0], "is_ood": ours.is_ood[0]}


def test_a_folder_without_labels_becomes_a_reviewed_data_set(follow, real_data, resnet_weights):
    if not (real_data / "photos" / "eurosat").is_dir():
        pytest.skip("UQBENCH_DATA lacks photos/eurosat")
    quickly = "uqbench choose backbone=frozen_fast figures=false"  # with no trial of encoders
    steps = [
        (language, code.replace("uqbench choose", quickly))
        for language, code in blocks("labelling", "python|sh")
    ]
    further_round = [steps[4], steps[3]]  # the two commands, and the line that labels
    names, printed = follow([*steps[:4], *2 * further_round, *steps[5:]])
    assert "Of 180 labels, about" in printed
    assert "data:image/jpeg" in Path("review.html").read_text()
    files = list(Path("labelled").glob("*/*.png"))
    truths = [names["classes"][names["answers"][file.name]] for file in files]
    assert len(files) == 180
    assert sum(file.parent.name != truth for file, truth in zip(files, truths, strict=True)) <= 2


def test_another_librarys_predictions_are_scored(follow):
    _, commands, script = blocks("other-libraries", "python|sh")
    follow([script, commands])
    assert pd.read_csv("outputs/results.csv").accuracy.item() > 0.9


@pytest.mark.parametrize("pretrained", [False, True], ids=["offline", "pretrained"])
def test_each_kind_of_own_data_runs(follow, request, pretrained):
    steps, further = blocks("own-data", "python|sh"), QUICK
    (encoder,) = (step for step in steps if "backbone=frozen" in step[1])
    steps.remove(encoder)
    if pretrained:
        request.getfixturevalue("resnet_weights")
        steps = [*(step for step in steps if step[0] == "python"), encoder]
        further = (*QUICK, "backbone.size=16")
    follow(steps, further)
    assert len(pd.read_csv("outputs/results.csv")) == (2 if pretrained else 4)


def test_a_new_method_score_and_metric_reach_a_papers_table_on_shifted_photos(follow):
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    for name, text in re.findall(r"`(mine/\S+)`\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    random = np.random.default_rng(0)
    for index, name in enumerate(("dog", "giraffe", "horse", "house")):
        for domain, noise in {"photo": 20, "sketch": 300}.items():
            Path("pacs", domain, name).mkdir(parents=True)
            for number in range(30):
                pixels = random.normal(60, noise, (4, 4, 3))
                pixels[index] += 120
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(f"pacs/{domain}/{name}/{number}.png")
    ((language, commands),) = blocks("extending", "sh")
    offline = commands.replace("backbone=frozen backbone.size=112", "backbone=identity")
    follow([(language, offline)], ("trainer.epochs=20", "trainer.lr=0.05", "workers=1"))

    table = Path("outputs/report/table.tex").read_text()
    assert r"Accuracy sketch $\uparrow$ & blunders sketch $\downarrow$" in table
    rows = dict(re.findall(r"^(s\S+) & .* & (.*)", table, re.MULTILINE))
    assert set(rows) == {"softmax", "softmax+centroid", "smoothed", "smoothed+centroid"}
    sketches = [
        run.predictions("shifted_sketch") for run in runs() if run.record().method == "smoothed"
    ]
    blunders = np.mean([~each.correct & (each.confidence > 0.7) for each in sketches])
    assert blunders > 0.01
    assert f"{blunders:.3f}" in rows["smoothed"].partition("$_")[0]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
