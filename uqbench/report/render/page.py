"""The report as one HTML file that needs nothing else."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from uqbench.figures.marks import assign_marks
from uqbench.report.board import UNSETTLED, Board
from uqbench.report.curves import Curves, read_curves
from uqbench.report.findings import Finding, findings
from uqbench.report.grouping import Entry
from uqbench.report.render.galleries import Galleries
from uqbench.report.render.tables import p_text
from uqbench.report.runs import Run
from uqbench.results.survey import Survey, damage

_MOST_DRAWN = 30  # rows of a board; tables show them all


class Section(NamedTuple):
    name: str
    board: Board
    findings: list[Finding]
    curves: dict[Entry, Curves]
    galleries: Galleries
    warnings: list[tuple[Entry, list[int], str]]


def as_html(boards: Sequence[Board], reading: Survey[Run]) -> str:
    marks = assign_marks(run.record.method for run in reading.runs)
    sections = []
    for number, board in enumerate(boards, 1):
        name, curves = f"board-{number}", _curves(board, reading.damaged)
        galleries = Galleries(name, board, curves, marks)
        sections.append(Section(name, board, findings(board), curves, galleries, _warnings(board)))
    environment = Environment(
        loader=PackageLoader("uqbench.report.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(marks=marks, p_text=p_text, unsettled=UNSETTLED)
    return environment.get_template("page.html").render(
        sections=sections,
        reading=reading,
        version=version("uqbench"),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


def _curves(board: Board, damaged: list[str]) -> dict[Entry, Curves]:
    curves = {}
    for entry in board.entries[:_MOST_DRAWN]:
        try:
            curves[entry] = read_curves(entry)
        except Exception as error:  # a file that only figures need must not cost the tables
            where = entry.first.folder.path.parent
            damaged.append(f"No figures for {entry.label}: {damage(where, error)}")
    return curves


def _warnings(board: Board) -> list[tuple[Entry, list[int], str]]:
    seeds: dict[tuple[Entry, str], list[int]] = {}
    for entry in board.entries:
        for run in entry.runs:
            for message in run.record.warnings:
                seeds.setdefault((entry, message), []).append(run.record.seed)
    return [(entry, each, message) for (entry, message), each in seeds.items()]
