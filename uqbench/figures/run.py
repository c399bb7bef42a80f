"""The figures in a run's folder."""

import shutil
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from uqbench.figures import charts, examples
from uqbench.figures.paper import as_figure
from uqbench.figures.plots import Plot
from uqbench.figures.style import COLOURS, house_style
from uqbench.metrics.outputs import SplitForecasts
from uqbench.metrics.suites import suite_of
from uqbench.results.folder import RunFolder
from uqbench.results.privacy import shows_examples
from uqbench.results.record import Finished


def draw_run(folder: RunFolder, record: Finished) -> None:
    partial = folder.path / ".figures"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    with house_style():
        for name, figure in _figures(folder, record):
            figure.savefig(partial / f"{name}.png", pil_kwargs={"compress_level": 1})
    partial.rename(folder.figures_dir)


def coverage_in_time(folder: RunFolder, record: Finished, colour: str) -> Plot | None:
    if "adaptive_coverage" not in record.metrics:
        return None
    splits: Any = (folder.predictions(name, scores=()) for name in (record.evaluate, "cal"))
    return charts.coverage_in_time_plot(next(splits), next(splits), folder.settings().alpha, colour)


def _figures(folder: RunFolder, record: Finished) -> Iterator[tuple[str, Figure]]:
    evaluated, score, names = record.evaluate, record.ood_score, record.class_names
    known = folder.predictions(evaluated)
    if history := folder.history():
        yield "training", charts.training_curves(history)
    bins, colour = folder.settings().bins, COLOURS[0]
    reliability = suite_of(known).reliability(known.confidence, known.losses, bins)
    title = "The method's own intervals"
    if names:
        title = f"ECE {record.metrics['ece']:.4f} with {bins} bins (larger dots hold more)"
    yield "reliability", as_figure(charts.reliability_plot(reliability, bool(names), colour), title)
    if ood := record.ood_splits:
        scores = {split: folder.predictions(split).scores[score] for split in (evaluated, *ood)}
        plot = charts.scores_plot(scores, score, COLOURS)
        yield "scores", as_figure(plot, plot.caption)
    if over_time := coverage_in_time(folder, record, colour):
        yield over_time.name, as_figure(over_time, over_time.caption)
    if not shows_examples(folder.config()):  # an earlier release stored them unasked
        return
    if isinstance(known, SplitForecasts):
        plot = charts.against_truth_plot(known, colour)
        yield "predicted", as_figure(plot, f"{plot.caption}, with two spreads")
    arrays = folder.examples()
    if "images" in arrays:
        yield "most_uncertain", examples.uncertain_images(arrays, names, score)
    if "line_mean" in arrays:
        yield "band", examples.band(arrays)
    if "grid_x" in arrays:
        yield "maps", examples.plane_maps(arrays, names, score)
