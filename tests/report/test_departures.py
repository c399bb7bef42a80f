"""A method that is not its paper's says so in every table."""

from pathlib import Path

import pandas as pd
import pytest

from tests.report.simulated import store_results
from tests.support import QUICK, ROOT, fewer, runs
from uqbench.reporting.board import build_boards, leaderboard
from uqbench.reporting.render.tables import as_html_tables, as_markdown
from uqbench.reporting.runs import read_runs

REPORT = Path("outputs/report")
NOTE = "ddu: with shrinkage and normalised features, unlike the paper."
SMALL = (*QUICK, "backbone.width=16")


def test_every_table_shows_the_departures(cli, evaluated):
    results = [
        evaluated(f"method={method}", f"dataset={dataset}", *SMALL)
        for method in ("softmax", "ddu")
        for dataset in ("digits", "two_moons")
    ]
    store_results(Path("outputs"), results)
    out = cli("report").out
    board = pd.read_csv(REPORT / "leaderboard.csv", keep_default_na=False)
    assert {(row.dataset, row.label): row.departures for row in board.itertuples()} == {
        ("digits", "ddu"): "shrinkage; normalised features",
        ("digits", "softmax"): "",
        ("two_moons", "ddu"): "shrinkage",
        ("two_moons", "softmax"): "",
    }
    markdown = (REPORT / "leaderboard.md").read_text("utf-8")
    page = (REPORT / "index.html").read_text("utf-8")
    for text in (out, markdown, as_html_tables(leaderboard(results))):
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


@pytest.mark.parametrize(
    ("overrides", "departures"),
    [
        ("method=ddu method.shrinkage=0 dataset=two_moons", []),
        ("method=natpn method.encoder=joint method.noise=0 method.normalise=false", []),
        ("method=natpn dataset=two_moons", ["a frozen encoder", "latent noise"]),
        ("method=ensemble method.base=ddu", ["shrinkage", "normalised features"]),
    ],
)
def test_only_settings_that_are_not_the_papers_are_marked(evaluated, overrides, departures):
    words = overrides.split()
    (board,) = leaderboard([evaluated(*words, *fewer(words[0]), *SMALL)])
    assert board.entries[0].departures == departures
    assert ("†" in as_markdown([board])) == bool(departures)


@pytest.mark.parametrize("release", ["format_1", "format_1_extended"])
def test_stored_runs_show_theirs(release):
    folders = runs(ROOT / "tests/release" / release / "outputs")
    natpn = [folder for folder in folders if folder.record().method == "natpn"]
    entries = [entry for board in build_boards(read_runs(natpn).runs) for entry in board.entries]
    assert entries
    assert all("a frozen encoder" in entry.departures for entry in entries)
    assert all(entry.heading.endswith("†") for entry in entries)
