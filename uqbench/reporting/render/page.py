"""The report as one HTML file that needs nothing else."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from uqbench.figures.style import house_style
from uqbench.figures.svg import as_svg
from uqbench.reporting import overall, published
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import Board
from uqbench.reporting.curves import Curves, read_curves
from uqbench.reporting.decisions import about_cost, decisions
from uqbench.reporting.grouping import Entry
from uqbench.reporting.groups import TextTable, about_weakest, group_table
from uqbench.reporting.metrics import DETECTION, MAIN, Metric
from uqbench.reporting.render.comparisons import Comparisons
from uqbench.reporting.render.galleries import Gallery, Panel, panels_of
from uqbench.reporting.render.overall import plots_of
from uqbench.reporting.render.rows import looks
from uqbench.reporting.render.tables import p_text
from uqbench.reporting.runs import Run
from uqbench.reporting.warnings import merged_warnings
from uqbench.results.choice import ChoiceRecord
from uqbench.results.folder import RunFolder
from uqbench.results.notices import stored_notices
from uqbench.results.privacy import shows_examples, warning_without_cells
from uqbench.results.record import Failed, Finished
from uqbench.results.survey import Survey, damage

_MOST_DRAWN = 30  # rows of a board; tables show them all
_MOST_COLUMNS = 8  # of a table, which must fit a printed page


class Section:
    """All that the page shows of one leaderboard."""

    def __init__(self, number: int, board: Board, damaged: list[str], is_brief: bool) -> None:
        self.name, self.board, self.decisions = f"board-{number}", board, decisions(board)
        self.looks, self.curves = looks(board, self.name), dict[Entry, Curves]()
        self.groups: dict[Entry, tuple[TextTable | None, list[str]]] = {}
        self.galleries: dict[Gallery, dict[Entry, Panel]] = {}
        for entry in board.entries[: 0 if is_brief else _MOST_DRAWN]:
            try:
                self._draw(entry)
            except Exception as error:  # a file that only figures need must not cost the tables
                where = entry.first.folder.path.parent
                damaged.append(f"No figures for {entry.label}: {damage(where, error)}")
        self.rounds = rounds_table(board)
        comparisons = Comparisons(board, self.curves, self.looks) if self.curves else ()
        self.comparisons = [comparison for comparison in comparisons if comparison.plots]
        runs = [(entry.label, _shareable(run)) for entry in board.entries for run in entry.runs]
        self.warnings, self.published = merged_warnings(runs), published.beside_published(board)

    def _draw(self, entry: Entry) -> None:
        with house_style():
            panels = list(panels_of(self.board, entry, self.looks[entry].style.colour))
        self.curves[entry] = read_curves(entry)
        groups = entry.first.folder.groups()
        table = group_table(groups)
        weakest = list(about_weakest(groups, may_quote=_may_quote(entry.first.folder)))
        if table or weakest:
            self.groups[entry] = table, weakest
        for panel in panels:
            self.galleries.setdefault(panel.gallery, {})[entry] = panel

    @property
    def tables(self) -> list[tuple[str, list[Metric]]]:
        """OOD detection joins the first table where there is room."""
        topics = self.board.topics
        if DETECTION in topics and len(topics[MAIN] + topics[DETECTION]) <= _MOST_COLUMNS:
            topics[MAIN] += topics.pop(DETECTION)
        return [
            ("Leaderboard" if topic == MAIN else topic, metrics[start : start + _MOST_COLUMNS])
            for topic, metrics in topics.items()
            for start in range(0, len(metrics), _MOST_COLUMNS)
        ]


def as_html(
    sections: Sequence[Section],
    rankings: Sequence[overall.Overall],
    reading: Survey[Run],
    choice: ChoiceRecord | None,
) -> str:
    return _template().render(
        sections=sections,
        rankings=rankings,
        about_rankings=overall.ABOUT,
        reading=reading,
        failures=[(record, _error(folder, record)) for folder, record in reading.failed.items()],
        choice=choice,
        version=version("uqbench"),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


@cache
def _template() -> Template:
    """Compiling it takes half of a small report's time."""
    environment = Environment(
        loader=PackageLoader("uqbench.reporting.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        p_text=p_text, as_svg=as_svg, about_cost=about_cost, plots_of=plots_of
    )
    return environment.get_template("page.html")


def _shareable(run: Run) -> Finished:
    warnings = [*map(warning_without_cells, stored_notices(run.record))]
    if warnings == run.record.warnings or _may_quote(run.folder):
        return run.record
    return run.record.model_copy(update={"warnings": warnings})


def _error(folder: RunFolder, record: Failed) -> str:
    return (
        record.error if _may_quote(folder) else "Its error may quote the data, and is in run.json."
    )


def _may_quote(folder: RunFolder) -> bool:
    with suppress(Exception):  # a damaged config must not cost the page
        return shows_examples(folder.config())
    return False
