"""The figures that cannot share a chart, so that each row gets a panel of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from markupsafe import Markup

from uqbench.core.roles import split_title
from uqbench.figures import charts, embedded, examples
from uqbench.figures.plots import Plot
from uqbench.figures.run import coverage_in_time
from uqbench.figures.svg import as_small_svg
from uqbench.metrics.outputs import RegressionOutputs
from uqbench.reporting.board import Board
from uqbench.reporting.entries import Entry
from uqbench.reporting.metrics import Metric, auroc_on
from uqbench.reporting.runs import Run
from uqbench.results.privacy import shows_examples

_MAX_EXAMPLES = 8
_IMAGE = Markup('<img src="{}" alt="{}">')  # its `format` escapes what it is given
_MOST_UNCERTAIN_GUIDE = (
    "By the OOD score at the first seed, with the true answer, and the predicted one where it "
    "differs."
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


def row_panels(board: Board, entry: Entry, colour: str) -> Iterator[Panel]:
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
    if "images" in arrays:
        yield _uncertain_images(arrays, run.record.class_names)
    if "texts" in arrays:
        yield _uncertain_texts(arrays, run)


def _reliability(board: Board, entry: Entry, colour: str) -> Panel:
    runs = [run.plot_data for run in entry.runs if run.plot_data]
    confidence = np.concatenate([run.confidence for run in runs])
    losses = np.concatenate([run.losses for run in runs])
    reliability = runs[0].reliability(confidence, losses, entry.first.bins)
    has_classes = bool(entry.first.record.class_names)
    if has_classes:
        guide = (
            "How often a method is right at each confidence, with larger dots for more examples."
        )
    else:
        guide = "How often a method's own interval of each level holds the target."
    guide += " A calibrated one lies on the diagonal, and an overconfident one below it."
    plot = charts.reliability_plot(reliability, has_classes, colour)
    caption = _caption(board, entry, board.task_metrics.calibration)
    return _small_panel(entry, "Reliability", guide, plot, caption)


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
        f"coloured outline for {split_title(split)}, which should lie to the right."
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
        "data and bright everywhere else."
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


def _uncertain_images(arrays: Arrays, class_names: Sequence[str]) -> Panel:
    items = Markup()
    for index, pixels in enumerate(arrays["images"][:_MAX_EXAMPLES]):
        truth = class_names[arrays["image_labels"][index]]
        prediction = class_names[arrays["image_probs"][index].argmax()]
        image = _IMAGE.format(embedded.thumbnail(pixels), f"An image of {truth}")
        items += Markup("<div>{}{}</div>").format(image, _answers(truth, prediction))
    html = Markup('<div class="thumbnails">{}</div>').format(items)
    return Panel(Gallery("Most uncertain images", _MOST_UNCERTAIN_GUIDE), html)


def _uncertain_texts(arrays: Arrays, run: Run) -> Panel:
    outputs = run.content.predictions(run.record.evaluate, scores=())
    items = Markup()
    for text, row in zip(arrays["texts"][:_MAX_EXAMPLES], arrays["text_rows"], strict=False):
        answers = _answers(*outputs.in_words(row, run.record.class_names))
        items += Markup("<li><q>{}</q> <small>{}</small></li>").format(str(text), answers)
    html = Markup('<ol class="texts">{}</ol>').format(items)
    return Panel(Gallery("Most uncertain texts", _MOST_UNCERTAIN_GUIDE), html)


def _small_panel(entry: Entry, title: str, guide: str, plot: Plot, caption: str = "") -> Panel:
    svg = as_small_svg(plot, f"{plot.caption}: {entry.label}")
    return Panel(Gallery(title, guide, "small"), Markup(svg), caption)


def _caption(board: Board, entry: Entry, metric: Metric) -> str:
    return f"{metric.title} {board.cells[metric][entry].text}"


def _answers(truth: str, prediction: str) -> Markup:
    if prediction == truth:
        return Markup.escape(truth)
    return Markup("{} <em>→&nbsp;{}</em>").format(truth, prediction)
