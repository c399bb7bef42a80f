"""The report as one HTML file that needs nothing else."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from uqbench.figures.plots import Plot
from uqbench.figures.style import house_style
from uqbench.figures.svg import as_card_svg, as_svg
from uqbench.reporting import overall
from uqbench.reporting.active import rounds_table
from uqbench.reporting.board import STANDINGS, Board
from uqbench.reporting.curves import Curves, mean_curves
from uqbench.reporting.decisions import CHEAPEST_IS_NAMED, Decision, decisions, describe_cost
from uqbench.reporting.entries import Entry
from uqbench.reporting.groups import describe_unequal_groups, describe_weakest_slice, group_table
from uqbench.reporting.metrics import DETAILED_TOPICS, DETECTION, MAIN, RESOURCES, Metric
from uqbench.reporting.published import published_table
from uqbench.reporting.render.choice import ChoiceView
from uqbench.reporting.render.comparisons import (
    BAND_GUIDE,
    board_comparisons,
    decision_plot,
    ranking_plots,
    ranks_plot,
)
from uqbench.reporting.render.galleries import Gallery, Panel, row_panels
from uqbench.reporting.render.row_styles import row_styles
from uqbench.reporting.render.tables import format_p_value
from uqbench.reporting.runs import Run, RunContent
from uqbench.reporting.score_meanings import SCORE_MEANINGS
from uqbench.reporting.text_table import TextTable
from uqbench.reporting.warnings import merged_warnings
from uqbench.results.notices import stored_notices
from uqbench.results.privacy import shows_examples, warning_without_cells
from uqbench.results.record import Failed, Finished
from uqbench.results.survey import DAMAGE, Survey, describe_damage

_MAX_DRAWN_ROWS = 30  # tables show all rows
_MAX_COLUMNS = 8  # a table must fit a printed page
_MAX_BOARDS_IN_HEADER = 3  # with more, the rankings over them tell enough


class GroupDetails(NamedTuple):
    """A row's figures by group, and any sentence on its weakest slice."""

    table: TextTable | None
    sentences: list[str]


class Section:
    """All that the page shows of one leaderboard of stored runs."""

    def __init__(
        self, number: int, board: Board, has_figures: bool, choice: ChoiceView | None
    ) -> None:
        self.id = f"board-{number}"
        self.board = board
        self.decisions = decisions(board)
        self.styles = row_styles(board, self.id)
        self.rounds = rounds_table(board)
        self.published = published_table(board)
        self.warnings = merged_warnings(
            (entry.label, _shareable_record(run)) for entry in board.entries for run in entry.runs
        )

        self.curves: dict[Entry, Curves] = {}
        self.groups: dict[Entry, GroupDetails] = {}
        self.galleries: dict[Gallery, dict[Entry, Panel]] = {}
        self.damaged: list[str] = []
        if has_figures:
            for entry in board.entries[:_MAX_DRAWN_ROWS]:
                is_chosen = choice is not None and choice.is_of(entry.first)
                self._try_to_draw(entry, with_examples=not is_chosen)
        self.comparisons = board_comparisons(board, self.curves, self.styles)

    @property
    def tables(self) -> list[tuple[str, list[Metric]]]:
        """The title and columns of each table. OOD detection joins the first if there is room."""
        topics = self.board.topics
        if DETECTION in topics and len(topics[MAIN] + topics[DETECTION]) <= _MAX_COLUMNS:
            topics[MAIN] += topics.pop(DETECTION)
        tables = []
        for topic, metrics in topics.items():
            title = "Leaderboard" if topic == MAIN else topic
            for start in range(0, len(metrics), _MAX_COLUMNS):
                tables.append((title, metrics[start : start + _MAX_COLUMNS]))
        return tables

    def decision_plot(self, decision: Decision) -> Plot | None:
        return decision_plot(decision, self.styles)

    @property
    def decision_terms(self) -> dict[str, str]:
        """What the methods that the decisions name are, and what their metrics mean."""
        terms = {}
        for decision in self.decisions:
            if about := decision.pick.first.record.about:
                terms[decision.pick.label] = about
        metrics = [decision.metric for decision in self.decisions]
        return terms | {metric.title: metric.description for metric in metrics}

    @property
    def standings_key(self) -> str:
        """The meanings of the standings and the hedges that the decisions show."""
        if len(self.board.entries) == 1:
            return ""
        shown = {cell.standing for decision in self.decisions for cell in decision.cells.values()}
        sentences = [meaning for standing, meaning in STANDINGS.items() if standing in shown]
        if "best" in shown:
            sentences.append(CHEAPEST_IS_NAMED)
            if not all(decision.is_settled for decision in self.decisions):
                sentences.append("“For now” means that more evidence could change that.")
        return " ".join(sentences)

    def _try_to_draw(self, entry: Entry, with_examples: bool) -> None:
        """Draw a row's figures. If a file that they need is damaged, note that and go on."""
        try:
            colour = self.styles[entry].line.colour
            with house_style():
                panels = list(row_panels(self.board, entry, colour, with_examples))
            self.curves[entry] = mean_curves(entry)
            content = entry.first.content
            groups = content.groups()
            unequal = describe_unequal_groups(groups, self.board.task_metrics.point)
            weakest = describe_weakest_slice(groups, may_quote=shows_examples(entry.first.config))
            details = GroupDetails(group_table(groups), [*unequal, *weakest])
        except DAMAGE as error:
            problem = describe_damage(entry.first.folder.path.parent, error)
            self.damaged.append(f"No figures for {entry.label}: {problem}")
            return
        if details.table or details.sentences:
            self.groups[entry] = details
        for panel in panels:
            self.galleries.setdefault(panel.gallery, {})[entry] = panel


def as_html(
    sections: Sequence[Section],
    rankings: Sequence[overall.OverallRanking],
    survey: Survey[Run],
    choice: ChoiceView | None,
    opens_with_choice: bool,
) -> str:
    """Render the page. It opens with the `choice` of `uqbench choose`, or else with decisions."""
    ranking_terms = overall.row_terms(rankings, [section.board for section in sections])
    ranking_terms |= {ranking.metric.title: ranking.metric.description for ranking in rankings}
    return _template().render(
        sections=sections,
        header_sections=_header_sections(sections, bool(rankings), choice),
        rankings=rankings,
        ranking_terms=ranking_terms,
        folded_topics=(*DETAILED_TOPICS, RESOURCES),
        band_guide=BAND_GUIDE,
        score_meanings=SCORE_MEANINGS,
        survey=survey,
        failures=[(record, _shareable_error(record, run)) for run, record in survey.failed.items()],
        choice=choice,
        opens_with_choice=opens_with_choice,
        version=version("uqbench"),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


def _header_sections(
    sections: Sequence[Section], has_rankings: bool, choice: ChoiceView | None
) -> list[Section]:
    """Return the sections whose decisions open the page."""
    if has_rankings and len(sections) > _MAX_BOARDS_IN_HEADER:
        return []
    if choice is None:
        return list(sections)

    def is_decided(board: Board) -> bool:
        if len(board.entries) == 1:
            return choice.is_on(board)
        # Earlier releases stored the members of a blend as runs, which were scored on val.
        return "val" in board.first.record.out_of_fold and board.first.record.evaluate == "val"

    return [section for section in sections if not is_decided(section.board)]


@cache
def _template() -> Template:
    """Compile the page's template, once: that takes half of a small report's time."""
    environment = Environment(
        loader=PackageLoader("uqbench.reporting.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        format_p_value=format_p_value,
        as_svg=as_svg,
        as_card_svg=as_card_svg,
        describe_cost=describe_cost,
        ranking_plots=ranking_plots,
        ranks_plot=ranks_plot,
    )
    return environment.get_template("page.html")


def _shareable_record(run: Run) -> Finished:
    """Return a run's record with warnings that quote the data only if `examples` allows that."""
    notices = stored_notices(run.record)
    if not any(notice.quotes_data for notice in notices) or _may_quote(run.content):
        return run.record
    return run.record.model_copy(update={"warnings": list(map(warning_without_cells, notices))})


def _shareable_error(record: Failed, content: RunContent) -> str:
    if _may_quote(content):
        return record.error
    return "Its error may quote the data, and is in run.json."


def _may_quote(content: RunContent) -> bool:
    try:
        return shows_examples(content.config())
    except DAMAGE:
        return False
