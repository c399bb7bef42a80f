"""The report folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from uqbench.figures.paper import FORMATS, save_plot
from uqbench.figures.plots import Plot
from uqbench.reporting.board import MANY_BOARDS, Board, build_boards
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import Overall, overall_rankings
from uqbench.reporting.render.latex import as_latex
from uqbench.reporting.render.overall import plots_of
from uqbench.reporting.render.page import Section, as_html
from uqbench.reporting.render.paper_table import Layout, as_paper_table
from uqbench.reporting.render.tables import as_markdown, as_values, overall_as_csv
from uqbench.reporting.results import Result, results_of
from uqbench.reporting.runs import Run, read_runs
from uqbench.results.choice import read_choice
from uqbench.results.derived import Checksums, write_locked
from uqbench.results.store import Store
from uqbench.results.survey import Survey
from uqbench.results.table import csv_text
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name


class Report(NamedTuple):
    page: Path
    boards: list[Board]
    reading: Survey[Run]
    rankings: list[Overall]


def write_report(
    store: Store,
    baseline: str | None = None,
    margins: Margins | None = None,
    layout: Layout | None = None,
    named_margins: Sequence[str] = (),
    earlier: Sequence[Result] = (),
) -> Report:
    """Of all runs in the output folder. Each of `named_margins` must apply to a column.

    The `earlier` results join the rankings over data sets.
    """
    reading = read_runs(store.folders())
    if not reading.runs:
        advice = (
            f"There are no finished runs in {store.root}. Name the folder that holds runs/, "
            "or make some: uqbench experiment=quickstart"
        )
        raise UserError("\n".join([advice, *reading.problems]))
    store.require_own_report()
    boards = build_boards(reading.runs, baseline, margins)
    _require_used(named_margins, boards)
    results, folder = results_of(boards, earlier), store.root / "report"
    if earlier and all(result.cells for result in results):
        raise UserError(
            "No earlier result was tested on the same examples as these runs. Run them with "
            "suite=tables, tables_regression or tables_small, and leave the data's options alone."
        )
    rankings = list(overall_rankings(results, boards[0].margins, baseline))
    is_brief = len(boards) > MANY_BOARDS
    sections = [Section(k, board, reading.damaged, is_brief) for k, board in enumerate(boards, 1)]
    texts = {
        "leaderboard.csv": csv_text(*as_values(boards)),
        "leaderboard.md": as_markdown(boards, rankings),
        "leaderboard.tex": as_latex(boards),
        "table.tex": as_paper_table(boards, results, layout or Layout(), baseline),
        "overall.csv": overall_as_csv(rankings),
        "index.html": as_html(sections, rankings, reading, read_choice(store)),
    }
    with store.lock("report"):
        overall = [
            (plot, folder / "figures" / "board-all") for r in rankings for plot in plots_of(r)
        ]
        _write(folder, texts, overall + _figures(sections, folder / "figures"))
    return Report(folder / "index.html", boards, reading, rankings)


def _require_used(margins: Sequence[str], boards: Sequence[Board]) -> None:
    used = {board.margins.name_for(metric) for board in boards for metric in board.quality}
    if idle := [name for name in margins if name not in used]:
        raise UserError(
            f"--margin {idle[0]} has no effect, since no column here has that margin. Choose "
            f"from: {', '.join(sorted(used))}."
        )


def _write(folder: Path, texts: dict[str, str], figures: list[tuple[Plot, Path]]) -> None:
    drawn = [place / f"{plot.name}.{kind}" for plot, place in figures for kind in FORMATS]
    files = [*(folder / name for name in texts), *drawn]
    checksums = Checksums(folder.parent, "report")
    for file in files:
        checksums.make_way(file)
    _remove_figures(folder / "figures", checksums)
    for name, text in texts.items():
        write_locked(folder / name, text)
    for file in drawn:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)  # or a link would be written through
    for plot, place in figures:
        save_plot(plot, place)
    checksums.set(filter(Path.is_file, files))


def _figures(sections: Sequence[Section], folder: Path) -> list[tuple[Plot, Path]]:
    return [
        (plot, folder / f"{section.name}-{safe_name(section.board.first.record.dataset)}")
        for section in sections
        if len(section.board.entries) > 1
        for comparison in section.comparisons
        for plot in comparison.plots
    ]


def _remove_figures(folder: Path, checksums: Checksums) -> None:
    """An earlier report's figures go, or a stale one might reach a paper."""
    for file in filter(checksums.match, list(folder.glob("board-*/*"))):
        file.unlink()
        if not any(file.parent.iterdir()):
            file.parent.rmdir()
