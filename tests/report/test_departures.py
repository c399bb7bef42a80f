"""A method that is not its paper's says so in every table."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import uqbench
from tests.support import QUICK, ROOT, fewer

REPORT = Path("outputs/report")
NOTE = "ddu: with shrinkage and normalised features, unlike the paper."


def departures():
    board = pd.read_csv(REPORT / "leaderboard.csv", keep_default_na=False)
    return {(row.dataset, row.label): row.departures for row in board.itertuples()}


def test_every_table_shows_the_departures(cli):
    words = ("method=softmax,ddu", "dataset=digits,two_moons", *QUICK, "workers=1")
    results = uqbench.run(*words, "examples=false")
    out = cli("report").out
    assert departures() == {
        ("digits", "ddu"): "shrinkage; normalised features",
        ("digits", "softmax"): "",
        ("two_moons", "ddu"): "shrinkage",
        ("two_moons", "softmax"): "",
    }
    markdown, page = (
        (REPORT / name).read_text("utf-8") for name in ("leaderboard.md", "index.html")
    )
    for text in (out, markdown, results._repr_html_()):
        assert "ddu†" in text
        assert "softmax†" not in text
        assert NOTE in text
    for overall in (out.partition("Overall")[2], markdown.partition("Overall")[2], page):
        assert "ddu†" in overall
        assert NOTE in overall
    assert page.count("Unlike the paper: shrinkage, normalised features") >= 3
    for name in ("leaderboard.tex", "table.tex"):
        source = (REPORT / name).read_text()
        assert r"ddu$^\dagger$ &" in source
        assert "with shrinkage and normalised features" in source
    assert "with shrinkage, unlike" in (REPORT / "leaderboard.tex").read_text()


def test_the_papers_settings_have_no_mark(cli):
    small = (*QUICK, "backbone.width=16", "examples=false")
    natpn = ("method=natpn", *fewer("method=natpn"), *small)
    cli("method=ddu", "method.shrinkage=0", "dataset=two_moons", *small)
    cli(*natpn, "method.encoder=joint", "method.noise=0", "method.normalise=false")
    assert "†" not in cli("report").out
    assert set(departures().values()) == {""}
    cli(*natpn, "dataset=two_moons")
    cli("method=ensemble", "method.base=ddu", "method.members=2", *small, "report=true")
    assert departures()["two_moons", "natpn"] == "a frozen encoder; latent noise"
    assert departures()["digits", "ensemble"] == "shrinkage; normalised features"


@pytest.mark.parametrize("release", ["format_1", "format_1_extended"])
def test_stored_runs_show_theirs(cli, release):
    shutil.copytree(ROOT / "tests/release" / release / "outputs", "outputs")
    assert "natpn†" in cli("report").out
    found = [text for (_, label), text in departures().items() if label.startswith("natpn")]
    assert all("a frozen encoder" in text for text in found)
