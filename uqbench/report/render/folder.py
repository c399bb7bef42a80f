"""The report folder."""

from pathlib import Path
from typing import NamedTuple

from uqbench.report.board import Board, build_boards
from uqbench.report.render.latex import as_latex
from uqbench.report.render.page import as_html
from uqbench.report.render.tables import as_csv, as_markdown
from uqbench.report.runs import Run, read_runs
from uqbench.results.store import Store
from uqbench.results.survey import Survey
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path


class Report(NamedTuple):
    page: Path
    boards: list[Board]
    reading: Survey[Run]


def write_report(store: Store, baseline: str | None = None) -> Report:
    """Of all runs in the output folder."""
    reading, folder = read_runs(store.folders()), store.root / "report"
    if not reading.runs:
        advice = (
            f"There are no finished runs in {store.root}. Name the folder that holds runs/, "
            "or make some: uqbench experiment=quickstart"
        )
        raise UserError("\n".join([advice, *reading.problems]))
    boards = build_boards(reading.runs, baseline)
    texts = {
        "leaderboard.csv": as_csv(boards),
        "leaderboard.md": as_markdown(boards),
        "leaderboard.tex": as_latex(boards),
        "index.html": as_html(boards, reading),  # adds the damage that only figures find
    }
    for name, text in texts.items():
        with atomic_path(folder / name) as file:
            file.write_text(text, encoding="utf-8", newline="")
    return Report(folder / "index.html", boards, reading)
