"""Write the report/ folder of an output folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from uqbench.figures.paper import FORMATS, save_plot
from uqbench.figures.plots import Panels, Plot
from uqbench.reporting.board import Board, build_boards
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import OverallRanking, overall_rankings
from uqbench.reporting.render.choice import ChoiceView
from uqbench.reporting.render.comparisons import ranking_plots
from uqbench.reporting.render.galleries import paper_panels
from uqbench.reporting.render.latex import Layout, full_document, paper_document
from uqbench.reporting.render.page import Section, as_html
from uqbench.reporting.render.tables import as_markdown, as_values, overall_as_csv
from uqbench.reporting.runs import Run, read_runs
from uqbench.reporting.split_metrics import SplitMetrics, collect_split_metrics
from uqbench.results.derived import Checksums, write_locked
from uqbench.results.store import Store
from uqbench.results.survey import Survey
from uqbench.results.table import csv_text
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name

_MAX_BOARDS_WITH_FIGURES = 12  # beyond that, only the rankings over data sets are drawn


class Report(NamedTuple):
    """A written report, with what it shows."""

    page: Path
    boards: list[Board]
    survey: Survey[Run]  # the runs that it read, and those that failed or are damaged
    rankings: list[OverallRanking]


def write_report(
    store: Store,
    baseline: str | None = None,
    margins: Margins | None = None,
    layout: Layout | None = None,
    named_margins: Sequence[str] = (),
    earlier: Sequence[SplitMetrics] = (),
    is_for_choice: bool = False,
) -> Report:
    """Rank all runs of an output folder, and write its report.

    `layout` shapes table.tex. `named_margins` are those that the user set, and each must apply to
    some column. The `earlier` results join the rankings over data sets. The page opens with the
    folder's choice if it `is_for_choice`, or if no run is newer than that.
    """
    survey = read_runs(store.folders())
    if not survey.runs:
        advice = (
            f"There are no finished runs in {store.root}. Name the folder that holds runs/, "
            "or make some: uqbench experiment=quickstart"
        )
        raise UserError("\n".join([advice, *survey.problems]))
    store.require_own_report()
    boards = build_boards(survey.runs, baseline, margins)
    _require_used(named_margins, boards)
    results = collect_split_metrics(boards, earlier)
    if earlier and all(split.cells for split in results):
        raise UserError(
            "No earlier result was tested on the same examples as these runs. Run them with "
            "suite=tables, tables_regression or tables_small, and leave the data's options alone."
        )
    rankings = overall_rankings(results, boards[0].margins, baseline)

    has_figures = len(boards) <= _MAX_BOARDS_WITH_FIGURES
    choice = ChoiceView.read(store)
    sections = [
        Section(number, board, has_figures, choice) for number, board in enumerate(boards, 1)
    ]
    for section in sections:
        survey.damaged += section.damaged
    opens_with_choice = False
    if choice:
        survey.damaged += choice.damaged
        opens_with_choice = is_for_choice or choice.is_newer_than(survey.runs)
    texts = {
        "leaderboard.csv": csv_text(*as_values(boards)),
        "leaderboard.md": as_markdown(boards, rankings),
        "leaderboard.tex": full_document(boards),
        "table.tex": paper_document(boards, results, layout or Layout(), baseline),
        "overall.csv": overall_as_csv(rankings),
        "index.html": as_html(sections, rankings, survey, choice, opens_with_choice),
    }
    folder = store.root / "report"
    for_paper = sections
    if choice and is_for_choice:  # the files would take longer than the rest of its report
        for_paper = [section for section in sections if not choice.is_on(section.board)]
    with store.lock("report"):
        _write(folder, texts, list(_figures(for_paper, rankings, folder / "figures")))
    return Report(folder / "index.html", boards, survey, rankings)


def _require_used(margins: Sequence[str], boards: Sequence[Board]) -> None:
    used = {board.margins.option_for(metric) for board in boards for metric in board.ranked_metrics}
    for name in margins:
        if name not in used:
            raise UserError(
                f"--margin {name} has no effect, since no column here has that margin. Choose "
                f"from: {', '.join(sorted(used))}."
            )


def _figures(
    sections: Sequence[Section], rankings: Sequence[OverallRanking], folder: Path
) -> Iterator[tuple[Plot | Panels, Path]]:
    """Yield each plot that compares rows, with the folder for its files."""
    for ranking in rankings:
        for plot in ranking_plots(ranking):
            yield plot, folder / "board-all"
    for section in sections:
        if len(section.board.entries) > 1:
            name = f"{section.id}-{safe_name(section.board.first.record.dataset)}"
            for comparison in section.comparisons:
                for plot in comparison.plots:
                    yield plot, folder / name
            for panels in paper_panels(section.board, list(section.curves), section.styles):
                yield panels, folder / name


def _write(folder: Path, texts: dict[str, str], figures: list[tuple[Plot | Panels, Path]]) -> None:
    """Replace the report's files. One that somebody has edited is first copied to replaced/."""
    images = [parent / f"{plot.name}.{suffix}" for plot, parent in figures for suffix in FORMATS]
    files = [*(folder / name for name in texts), *images]
    checksums = Checksums(folder.parent, "report")
    for file in files:
        checksums.back_up_if_edited(file)
    _remove_earlier_figures(folder / "figures", checksums)
    for name, text in texts.items():
        write_locked(folder / name, text)
    for image in images:
        image.parent.mkdir(parents=True, exist_ok=True)
        image.unlink(missing_ok=True)  # or a link would be written through
    for plot, parent in figures:
        save_plot(plot, parent)
    checksums.set(filter(Path.is_file, files))


def _remove_earlier_figures(folder: Path, checksums: Checksums) -> None:
    """Remove the last report's unedited figures, so that no stale one reaches a paper."""
    for file in list(folder.glob("board-*/*")):
        if checksums.match(file):
            file.unlink()
            if not any(file.parent.iterdir()):
                file.parent.rmdir()
