"""The report folder."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from uqbench.figures.paper import FORMATS, find_fonts, save_plot
from uqbench.figures.plots import Plot
from uqbench.report.board import Board, build_boards
from uqbench.report.metrics import Margins
from uqbench.report.overall import overall_rankings
from uqbench.report.render.latex import Layout, as_compact_latex, as_latex
from uqbench.report.render.page import Section, as_html
from uqbench.report.render.tables import as_csv, as_markdown, overall_as_csv
from uqbench.report.runs import Run, read_runs
from uqbench.results.choice import read_choice
from uqbench.results.derived import Seal
from uqbench.results.store import Store
from uqbench.results.survey import Survey
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path, safe_name

_MANY_RUNS = 40


class Report(NamedTuple):
    page: Path
    boards: list[Board]
    reading: Survey[Run]


def write_report(
    store: Store,
    baseline: str | None = None,
    margins: Margins | None = None,
    layout: Layout | None = None,
    named_margins: Sequence[str] = (),
) -> Report:
    """Of all runs in the output folder. Each of `named_margins` must apply to a column."""
    folders = store.folders()
    with _helper(is_wanted=len(folders) >= _MANY_RUNS) as helper:
        reading = read_runs(folders)
        if not reading.runs:
            advice = (
                f"There are no finished runs in {store.root}. Name the folder that holds runs/, "
                "or make some: uqbench experiment=quickstart"
            )
            raise UserError("\n".join([advice, *reading.problems]))
        store.require_own_report()
        boards = build_boards(reading.runs, baseline, margins)
        _require_used(named_margins, boards)
        return _write(store, reading, boards, layout or Layout(), helper)


def _require_used(margins: Sequence[str], boards: Sequence[Board]) -> None:
    used = {board.margins.name_for(metric) for board in boards for metric in board.quality}
    if idle := [name for name in margins if name not in used]:
        raise UserError(
            f"--margin {idle[0]} has no effect, since no column here has that margin. Choose "
            f"from: {', '.join(sorted(used))}."
        )


@contextmanager
def _helper(is_wanted: bool) -> Iterator[Executor | None]:
    """A second process for half of the figures, which imports Matplotlib while runs are read."""
    if not is_wanted:
        yield None
        return
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as pool:
        pool.submit(find_fonts)
        yield pool


def _write(
    store: Store, reading: Survey[Run], boards: list[Board], layout: Layout, helper: Executor | None
) -> Report:
    folder = store.root / "report"
    rankings = list(overall_rankings(boards))
    sections = [Section(number, board, reading.damaged) for number, board in enumerate(boards, 1)]
    texts = {
        "leaderboard.csv": as_csv(boards),
        "leaderboard.md": as_markdown(boards),
        "leaderboard.tex": as_latex(boards),
        "table.tex": as_compact_latex(boards, layout),
        "overall.csv": overall_as_csv(rankings),
        "index.html": as_html(sections, rankings, reading, read_choice(store)),
    }
    figures = _figures(sections, folder / "figures")
    drawn = [own / f"{plot.name}.{kind}" for plot, own in figures for kind in FORMATS]
    with store.lock("report"):
        seal, files = Seal(store.root, "report"), [*(folder / name for name in texts), *drawn]
        for file in files:
            seal.make_way(file)
        _remove_figures(folder / "figures", seal)
        for name, text in texts.items():
            with atomic_path(folder / name, is_locked=True) as file:
                file.write_text(text, encoding="utf-8", newline="")
        for file in drawn:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)  # or a link would be written through
        _draw(figures, helper)
        seal.set(filter(Path.is_file, files))
    return Report(folder / "index.html", boards, reading)


def _figures(sections: Sequence[Section], folder: Path) -> list[tuple[Plot, Path]]:
    return [
        (plot, folder / f"{section.name}-{safe_name(section.board.first.record.dataset)}")
        for section in sections
        if len(section.board.entries) > 1
        for comparison in section.comparisons
        for plot in comparison.plots
    ]


def _remove_figures(folder: Path, seal: Seal) -> None:
    """An earlier report's figures go, or a stale one might reach a paper."""
    for file in filter(seal.holds, list(folder.glob("board-*/*"))):
        file.unlink()
        if not any(file.parent.iterdir()):
            file.parent.rmdir()


def _draw(figures: Sequence[tuple[Plot, Path]], helper: Executor | None) -> None:
    handed = [helper.submit(save_plot, *each) for each in figures[1::2]] if helper else []
    for plot, own in figures[:: 2 if helper else 1]:
        save_plot(plot, own)
    for each in handed:
        each.result()
