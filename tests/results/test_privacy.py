"""Planted examples and cells, looked for in W&B's offline files and in the report."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.data.samples import houses, image_classes, requests, saved
from tests.support import QUICK, ROOT, only_run, runs
from uqbench.config.build import build
from uqbench.core.dataset import Dataset
from uqbench.results import privacy
from uqbench.runtime.image_decoding import describe_pages

TABLE = ("dataset=table", "dataset.path=t.csv")
HOUSES = ("method=gaussian", *TABLE, "dataset.target=price")
FAR = ("8675309", "4242424242")
LOGGED = ("trainer=smoke", "figure_grid=10", "wandb.mode=offline", "workers=1")


@pytest.fixture
def far_cells(tmp_path):
    frame = houses(200).assign(site=[f"clinic{row % 10}x" for row in range(200)])
    frame.loc[5, "area"] = float(FAR[0])
    frame.loc[7:14, "price"] = float(FAR[1]) * np.arange(1, 9)  # too many to be slips
    saved(tmp_path / "t.csv", frame)


@pytest.fixture(autouse=True)
def _without_figure_files(monkeypatch):
    """Skip the report's PDF and PNG files, which are slow and show no example."""
    monkeypatch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)


def sent():
    files = [file for file in Path("outputs/wandb").rglob("*") if file.is_file()]
    figures = {file.name.split("_")[0] for file in files if file.suffix == ".png"}
    return b"".join(file.read_bytes() for file in files).decode("latin-1"), figures


def page():
    return Path("outputs/report/index.html").read_text(encoding="utf-8")


def test_no_cell_reaches_wandb_even_with_examples(cli, far_cells):
    cells = ("dataset.group=site", "dataset.test_groups=[clinic3x],[clinic4x]")
    cli("-m", *HOUSES, *cells, "dataset.missing=[hush]", "examples=true", *LOGGED)
    assert all(value in str(runs()[0].record().warnings) for value in FAR)
    assert (runs()[0].figures_dir / "predicted.png").is_file()
    text, figures = sent()
    assert all(word in text for word in ("price", "rmse_standing", "See run.json"))
    assert [word for word in (*FAR, "clinic3x", "clinic4x", "hush") if word in text] == []
    assert figures == {"training", "reliability"}


def test_only_images_of_built_in_data_reach_wandb(cli):
    image_classes(Path("photos"))
    cli("method=softmax", "dataset=image_folder", "dataset.path=photos", "examples=true", *LOGGED)
    assert (only_run().figures_dir / "most_uncertain.png").is_file()
    np.savez("mine.npz", x=np.full((30, 2), 77.0))
    cli("method=softmax", "dataset=two_moons", "+dataset.ood.mine=mine.npz", *LOGGED)
    assert sent()[1] == {"training", "reliability", "scores"}
    cli("method=softmax", *LOGGED)
    assert "most" in sent()[1]


def test_the_report_quotes_cells_and_plots_targets_only_if_asked(cli, far_cells):
    cli(*HOUSES, *QUICK, "figures=true", "report=true")
    assert "Column area has values far from its others" in page()
    assert [word for word in (*FAR, "Predicted against true") if word in page()] == []
    assert {file.stem for file in only_run().figures_dir.iterdir()} == {"training", "reliability"}
    cli(*HOUSES, *QUICK, "report=true", "examples=true")
    assert all(word in page() for word in (*FAR, "Predicted against true"))


def test_an_error_that_quotes_a_cell_stays_out_of_the_report(cli, tmp_path):
    saved(tmp_path / "t.csv", houses(200))
    saved(
        tmp_path / "bad.csv",
        houses(200).astype(str).replace({"price": {r".*7$": "hush"}}, regex=True),
    )
    words = ("-m", *HOUSES, "dataset.path=t.csv,bad.csv", *QUICK, "report=true", "workers=1")
    assert "hush" in cli(*words, status=1).out
    assert "gaussian on bad" in page()
    assert "hush" not in page()


def test_a_warning_does_not_name_an_image(tmp_path):
    frame = Image.new("L", (4, 4))
    frame.save(file := tmp_path / "hush.tif", save_all=True, append_images=[frame])
    (warning,) = describe_pages([file])
    assert "hush" in str(warning)
    assert "hush" not in privacy.warning_without_cells(warning)
    assert "first page" in privacy.warning_without_cells(warning)


def test_examples_follow_the_option_and_an_earlier_release_counts_as_not_asked(cli, tmp_path):
    saved(tmp_path / "t.csv", requests(120))
    words = ("method=logistic", *TABLE, "dataset.label=intent", "dataset.text=message", *QUICK)
    words += ("backbone.name=tfidf", "report=true")
    cli(*words)
    assert " on day " not in page()
    assert "examples, metrics.bins changed" in cli(*words, "examples=true", "metrics.bins=5").out
    assert " on day " in page()

    config = only_run().config()
    del config["examples"]
    only_run().write_config(config)
    assert "texts" in only_run().examples()
    cli("report")
    assert " on day " not in page()


@pytest.mark.parametrize("file", sorted(ROOT.glob("conf/dataset/*.yaml")), ids=lambda f: f.stem)
def test_a_stored_config_tells_built_in_data_as_their_class_does(file):
    node = yaml.safe_load(file.read_text())
    if "table" in node.pop("defaults", ()):
        node = yaml.safe_load(file.with_stem("table").read_text()) | node
        node.pop("defaults", None)
    node = node.get("dataset", node)
    node |= {name: "given" for name, value in node.items() if value == "???"}
    assert privacy.is_built_in({"dataset": node}) == build(Dataset, node, "dataset").is_public
    assert not privacy.is_built_in({"dataset": node | {"_target_": "mine.Patients"}})
