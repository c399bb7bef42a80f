"""The figures that cannot share a chart, so that each row gets a panel of its own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from uqbench.core.roles import title_of
from uqbench.figures import charts, embedded, examples
from uqbench.figures.plots import Plot
from uqbench.figures.run import coverage_in_time
from uqbench.figures.svg import as_small_svg
from uqbench.metrics.outputs import SplitForecasts
from uqbench.reporting.board import Board
from uqbench.reporting.grouping import Entry
from uqbench.reporting.metrics import auroc_on
from uqbench.reporting.runs import Run
from uqbench.results.privacy import shows_examples

_EXAMPLES = 8
_IMAGE = Markup('<img src="{}" alt="{}">')  # its `format` escapes what it is given


class Gallery(NamedTuple):
    title: str
    guide: str
    size: str = "large"  # a class in the page's style sheet


class Panel(NamedTuple):
    gallery: Gallery
    html: Markup
    caption: str = ""


def panels_of(board: Board, entry: Entry, colour: str) -> Iterator[Panel]:
    """All but the reliability are of the first seed: each network's scores have their own scale."""

    def small(title: str, guide: str, plot: Plot, caption: str) -> Panel:
        svg = as_small_svg(plot, f"{plot.caption}: {entry.label}")
        return Panel(Gallery(title, guide, "small"), Markup(svg), caption)

    first, record, lineup = entry.first, entry.first.record, board.lineup
    values = {m: f"{m.title} {board.cells[m][entry].text}" for m in lineup.quality if entry.has(m)}
    seeds = [run.plotted for run in entry.runs if run.plotted]
    confidence = np.concatenate([seed.confidence for seed in seeds])
    losses = np.concatenate([seed.losses for seed in seeds])
    reliability = seeds[0].reliability(confidence, losses, first.bins)
    what = (
        "How often a method is right at each confidence, with larger dots for more examples."
        if record.class_names
        else "How often a method's own interval of each level holds the target."
    )
    guide = f"{what} A calibrated one lies on the diagonal, and an overconfident one below it."
    plot = charts.reliability_plot(reliability, bool(record.class_names), colour)
    yield small("Reliability", guide, plot, values[lineup.calibration])

    if over_time := coverage_in_time(first.folder, record, colour):
        guide = (
            "How often the conformal intervals hold the target in each period, at the first seed. "
            "Grey ones keep the threshold from cal, and coloured ones adapt as labels arrive."
        )
        yield small(over_time.caption, guide, over_time, "")

    has_examples = shows_examples(first.config)
    if has_examples and not record.class_names:
        known = first.folder.predictions(record.evaluate, scores=())
        assert isinstance(known, SplitForecasts)
        guide = "Some examples at the first seed. A perfect mean lies on the diagonal."
        plot = charts.against_truth_plot(known, colour)
        yield small(plot.caption, guide, plot, values[lineup.plain])

    for split in (split for split in board.ood_splits if entry.has(auroc_on(split))):
        guide = (
            "Each method's score at the first seed: filled grey for familiar examples, and a "
            f"coloured outline for {title_of(split)}, which should lie to the right."
        )
        scores = {name: seeds[0].ood_scores[name] for name in (record.evaluate, split)}
        plot = charts.scores_plot(scores, "score", [colour])
        yield small(f"OOD scores: {title_of(split)}", guide, plot, record.ood_score)

    if has_examples:
        yield from _of_examples(first, entry.label)


def _of_examples(run: Run, label: str) -> Iterator[Panel]:
    arrays, names, score = run.folder.examples(), run.record.class_names, run.record.ood_score
    if "grid_x" in arrays:
        guide = (
            "At the first seed. Paler regions are less confident. A good OOD score is dark on the "
            "data and bright everywhere else."
        )
        shown = {k: v for k, v in arrays.items() if "score" not in k or k == f"grid_score_{score}"}
        picture = embedded.picture(examples.plane_maps(shown, names, score))
        html = _IMAGE.format(picture, f"Decision regions and {score} of {label}")
        yield Panel(Gallery("Maps", guide), html)
    if "line_mean" in arrays:
        guide = (
            "At the first seed: the mean, with two spreads on either side. Where a method splits "
            "its spread, the inner band is the noise, and the rest is its doubt, which should "
            "grow away from the data."
        )
        picture = embedded.picture(examples.band(arrays))
        html = _IMAGE.format(picture, f"The mean and spread of {label}")
        yield Panel(Gallery("Bands", guide), html)

    guide = (
        "By the OOD score at the first seed, with the true answer, and the predicted one where "
        "it differs."
    )
    if "images" in arrays:
        html, keys = Markup(), ("images", "image_labels", "image_probs")
        for pixels, k, probs in zip(*(arrays[key][:_EXAMPLES] for key in keys), strict=True):
            image = _IMAGE.format(embedded.thumbnail(pixels), f"An image of {names[k]}")
            answers = _answers(names[k], names[probs.argmax()])
            html += Markup("<div>{}{}</div>").format(image, answers)
        html = Markup('<div class="thumbnails">{}</div>').format(html)
        yield Panel(Gallery("Most uncertain images", guide), html)
    if "texts" in arrays:
        html, outputs = Markup(), run.folder.predictions(run.record.evaluate, scores=())
        for text, row in zip(arrays["texts"][:_EXAMPLES], arrays["text_rows"], strict=False):
            answers = _answers(*outputs.in_words(row, names))
            html += Markup("<li><q>{}</q> <small>{}</small></li>").format(str(text), answers)
        html = Markup('<ol class="texts">{}</ol>').format(html)
        yield Panel(Gallery("Most uncertain texts", guide), html)


def _answers(truth: str, guess: str) -> Markup:
    return Markup("{}" if guess == truth else "{} <em>→&nbsp;{}</em>").format(truth, guess)
