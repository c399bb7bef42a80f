"""The figures that cannot share a chart, so that each row gets a panel of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from markupsafe import Markup

from uqbench.core.roles import split_title
from uqbench.figures import charts, embedded, examples
from uqbench.figures.plots import Panels, Plot
from uqbench.figures.run import coverage_in_time
from uqbench.figures.style import COLOURS, GREY
from uqbench.figures.svg import as_small_svg
from uqbench.metrics.outputs import ClassificationOutputs, Outputs, RegressionOutputs
from uqbench.reporting.board import Board
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import Metric, auroc_on
from uqbench.reporting.render.row_styles import RowStyle
from uqbench.reporting.runs import Run
from uqbench.results.privacy import shows_examples

_EXAMPLES_IN_A_ROW = 6  # of a leaderboard; the model of a choice shows all that are stored
_MIN_BIN_SIZE = 10  # in a reliability diagram; the accuracy of fewer examples is mostly noise
_IMAGE = Markup('<img src="{}" alt="{}">')  # its `format` escapes what it is given
_ANSWERS_GUIDE = "Each has its label, and after an arrow the model's answer where that differs."
_SCORES_GUIDE = (
    "The list of methods below says what each score measures. An asinh scale squeezes extreme "
    "values, as a logarithm does."
)

Arrays = Mapping[str, np.ndarray]  # as in a run's examples.npz


class Gallery(NamedTuple):
    """A part of the page that has a panel for each row."""

    title: str
    guide: str
    size: Literal["small", "large"] = "large"  # a class in the page's style sheet


class Panel(NamedTuple):
    gallery: Gallery
    html: Markup
    caption: str = ""


def row_panels(board: Board, entry: Entry, colour: str, with_examples: bool) -> Iterator[Panel]:
    """Draw a stored row's panels.

    All but the reliability show its first seed alone, since each network's scores have their own
    scale.
    """
    run = entry.first
    yield _reliability(board, entry, colour)
    if plot := coverage_in_time(run.folder, run.record, colour):
        guide = (
            "How often the conformal intervals hold the target in each period, at the first seed. "
            "Grey ones keep the threshold from cal, and coloured ones adapt as labels arrive."
        )
        yield _small_panel(entry, plot.caption, guide, plot)

    may_show_examples = shows_examples(run.config)
    if may_show_examples and not run.record.class_names:
        yield _against_truth(board, entry, colour)
    for split in board.ood_splits:
        if entry.has(auroc_on(split)):
            yield _ood_scores(entry, split, colour)
    if not may_show_examples:
        return

    arrays = run.content.examples()
    if "grid_x" in arrays:
        yield _maps(entry, arrays)
    if "line_mean" in arrays:
        yield _band(entry, arrays)
    if with_examples:
        yield from example_panels(run, _EXAMPLES_IN_A_ROW)


def paper_panels(
    board: Board, entries: Sequence[Entry], styles: Mapping[Entry, RowStyle]
) -> Iterator[Panels]:
    """Yield these rows' reliability diagrams, and the histograms of their OOD scores."""
    diagrams, histograms = [], []
    for entry in entries:
        record, plot_data, style = entry.first.record, entry.first.plot_data, styles[entry]
        assert plot_data
        diagram = reliability_of(entry.runs, style.line.colour)
        figure = _caption(board, entry, board.task_metrics.calibration)
        x = replace(diagram.x, title=f"{diagram.x.title} ({figure})")
        diagrams.append(replace(diagram, caption=style.short_label, x=x))
        if board.ood_splits and all(entry.has(auroc_on(split)) for split in board.ood_splits):
            splits = (record.evaluate, *board.ood_splits)
            scores = {
                split.replace("ood_", "OOD: ", 1): plot_data.ood_scores[split] for split in splits
            }
            histogram = charts.scores_plot(scores, record.ood_score, (GREY, *COLOURS[:-1]))
            histograms.append(replace(histogram, caption=style.short_label))
    for name, plots in {"reliability": diagrams, "scores": histograms}.items():
        if plots:
            yield Panels(name, plots)


def example_panels(run: Run, count: int | None = None) -> Iterator[Panel]:
    """Show a run's most confident errors and its most unfamiliar inputs, if it stored any."""
    arrays, record = run.content.examples(), run.record
    kind = "images" if "images" in arrays else "texts"
    if kind not in arrays:
        return
    outputs = run.content.predictions(record.evaluate, scores=())

    def examples_at(inputs: np.ndarray, rows: np.ndarray) -> list[_Example]:
        pairs = zip(inputs[:count], rows, strict=False)
        return [_example(shown, outputs, row, record.class_names) for shown, row in pairs]

    if len(arrays.get("error_rows", ())):
        guide = (
            f"The wrong answers that the model is surest of. {_ANSWERS_GUIDE} Check their labels."
        )
        errors = examples_at(arrays[f"error_{kind}"], arrays["error_rows"])
        yield Panel(Gallery("Most confident errors", guide), _as_html(errors, kind))

    rows = arrays.get("image_rows", arrays.get("text_rows"))
    if rows is None:  # formats 1 and 2 stored the answers for images, and not their rows
        labels, answers = arrays["image_labels"], arrays["image_probs"].argmax(axis=1)
        unfamiliar = [
            _Example(image, record.class_names[label], record.class_names[answer])
            for image, label, answer in zip(arrays["images"][:count], labels, answers, strict=False)
        ]
    else:
        unfamiliar = examples_at(arrays[kind], rows)
    guide = f"The {kind} with the highest OOD score, among those that were scored. {_ANSWERS_GUIDE}"
    yield Panel(Gallery(f"Most unfamiliar {kind}", guide), _as_html(unfamiliar, kind))


def reliability_of(runs: Sequence[Run], colour: str) -> Plot:
    """Return the reliability diagram of these runs together, with a guide as its caption."""
    plot_data = [run.plot_data for run in runs if run.plot_data]
    confidence = np.concatenate([data.confidence for data in plot_data])
    losses = np.concatenate([data.losses for data in plot_data])
    reliability = plot_data[0].reliability(confidence, losses, runs[0].bins)
    has_classes = bool(runs[0].record.class_names)
    if has_classes:
        reliability = reliability.merged(_MIN_BIN_SIZE * len(runs) / len(confidence))
        guide = "How often it is right at each confidence. Larger dots hold more examples."
    else:
        guide = "How often its own interval of each level holds the target."
    guide += " The dashed diagonal is calibrated, and below it is too sure."
    return replace(charts.reliability_plot(reliability, has_classes, colour), caption=guide)


def _reliability(board: Board, entry: Entry, colour: str) -> Panel:
    plot = reliability_of(entry.runs, colour)
    caption = _caption(board, entry, board.task_metrics.calibration)
    guide, plot = plot.caption, replace(plot, caption="Reliability")
    return _small_panel(entry, plot.caption, guide, plot, caption)


def _against_truth(board: Board, entry: Entry, colour: str) -> Panel:
    forecasts = entry.first.content.predictions(entry.first.record.evaluate, scores=())
    assert isinstance(forecasts, RegressionOutputs)
    plot = charts.against_truth_plot(forecasts, colour)
    guide = "Some examples at the first seed. A perfect mean lies on the diagonal."
    return _small_panel(
        entry, plot.caption, guide, plot, _caption(board, entry, board.task_metrics.point)
    )


def _ood_scores(entry: Entry, split: str, colour: str) -> Panel:
    record, plot_data = entry.first.record, entry.first.plot_data
    assert plot_data
    scores = {name: plot_data.ood_scores[name] for name in (record.evaluate, split)}
    plot = charts.scores_plot(scores, "score", [colour])
    guide = (
        "Each method's score at the first seed: filled grey for familiar examples, and a "
        f"coloured outline for {split_title(split)}, which should lie to the right. {_SCORES_GUIDE}"
    )
    return _small_panel(entry, f"OOD scores: {split_title(split)}", guide, plot, record.ood_score)


def _maps(entry: Entry, arrays: Arrays) -> Panel:
    record = entry.first.record
    score = record.ood_score
    without_other_scores = {
        name: array
        for name, array in arrays.items()
        if "score" not in name or name == f"grid_score_{score}"
    }
    picture = embedded.picture(examples.plane_maps(without_other_scores, record.class_names, score))
    html = _IMAGE.format(picture, f"Decision regions and {score} of {entry.label}")
    guide = (
        "At the first seed. Paler regions are less confident. A good OOD score is dark on the "
        f"data and bright everywhere else. {_SCORES_GUIDE}"
    )
    return Panel(Gallery("Maps", guide), html)


def _band(entry: Entry, arrays: Arrays) -> Panel:
    picture = embedded.picture(examples.band(arrays))
    html = _IMAGE.format(picture, f"The mean and spread of {entry.label}")
    guide = (
        "At the first seed: the mean, with two spreads on either side. Where a method splits "
        "its spread, the inner band is the noise, and the rest is the model's uncertainty, "
        "which should grow away from the data."
    )
    return Panel(Gallery("Bands", guide), html)


class _Example(NamedTuple):
    shown: np.ndarray  # an image's pixels, or a text
    truth: str
    prediction: str
    confidence: float | None = None
    file: str = ""


def _example(shown: np.ndarray, outputs: Outputs, row: int, class_names: Sequence[str]) -> _Example:
    example = _Example(shown, *outputs.in_words(row, class_names))
    if isinstance(outputs, ClassificationOutputs):
        example = example._replace(confidence=float(outputs.confidence[row]))
    if outputs.files is not None:
        example = example._replace(file=str(outputs.files[row]))
    return example


def _as_html(shown: Sequence[_Example], kind: str) -> Markup:
    items = Markup()
    for example in shown:
        answers = _answers(example.truth, example.prediction)
        if example.confidence is not None:
            answers += Markup(" <span>{:.0%}&nbsp;sure</span>").format(example.confidence)
        if kind == "texts":
            items += Markup("<li><q>{}</q> <small>{}</small></li>").format(example.shown, answers)
        else:
            image = _IMAGE.format(embedded.thumbnail(example.shown), f"An image of {example.truth}")
            items += Markup("<li>{}{}<small>{}</small></li>").format(image, answers, example.file)
    return Markup('<ol class="{}">{}</ol>').format(
        "thumbnails" if kind == "images" else kind, items
    )


def _small_panel(entry: Entry, title: str, guide: str, plot: Plot, caption: str = "") -> Panel:
    svg = as_small_svg(plot, f"{plot.caption}: {entry.label}")
    return Panel(Gallery(title, guide, "small"), Markup(svg), caption)


def _caption(board: Board, entry: Entry, metric: Metric) -> str:
    return f"{metric.title} {board.cells[metric][entry].text}"


def _answers(truth: str, prediction: str) -> Markup:
    if prediction == truth:
        return Markup.escape(truth)
    return Markup("{} <em>→&nbsp;{}</em>").format(truth, prediction)
