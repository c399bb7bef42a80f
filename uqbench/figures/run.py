"""Draw the figures in a run's folder."""

import shutil
from collections.abc import Iterator

from matplotlib.figure import Figure

from uqbench.figures import charts, examples
from uqbench.figures.paper import as_figure
from uqbench.figures.plots import Plot
from uqbench.figures.style import BLUE, COLOURS, house_style
from uqbench.metrics.outputs import Outputs, RegressionOutputs
from uqbench.metrics.suites import metric_suite
from uqbench.results.folder import RunFolder
from uqbench.results.privacy import shows_examples
from uqbench.results.record import Finished

NamedFigure = tuple[str, Figure]  # with the name of its file


def draw_run(folder: RunFolder, record: Finished) -> None:
    """Write a run's figures. Their folder appears only once they are all there."""
    unfinished = folder.path / ".figures"
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    with house_style():
        for name, figure in _figures(folder, record):
            figure.savefig(unfinished / f"{name}.png", pil_kwargs={"compress_level": 1})
    unfinished.rename(folder.figures_dir)


def coverage_in_time(folder: RunFolder, record: Finished, colour: str) -> Plot | None:
    """Return the plot of a run's coverage over time, if its intervals adapt in time."""
    if "adaptive_coverage" not in record.metrics:
        return None
    split = folder.predictions(record.evaluate, scores=())
    cal = folder.predictions("cal", scores=())
    assert isinstance(split, RegressionOutputs)
    assert isinstance(cal, RegressionOutputs)
    return charts.coverage_in_time_plot(split, cal, folder.settings().alpha, colour)


def _figures(folder: RunFolder, record: Finished) -> Iterator[NamedFigure]:
    split = folder.predictions(record.evaluate)
    if history := folder.history():
        yield "training", charts.training_curves(history)
    yield "reliability", _reliability_figure(split, record, folder.settings().bins)
    if record.ood_splits:
        scores = {record.evaluate: split.scores[record.ood_score]}
        for name in record.ood_splits:
            scores[name] = folder.predictions(name).scores[record.ood_score]
        plot = charts.scores_plot(scores, record.ood_score, COLOURS)
        yield plot.name, as_figure(plot, plot.caption)
    if over_time := coverage_in_time(folder, record, BLUE):
        yield over_time.name, as_figure(over_time, over_time.caption)
    if shows_examples(folder.config()):  # an earlier release stored them unasked
        yield from _figures_of_examples(folder, record, split)


def _reliability_figure(split: Outputs, record: Finished, bins: int) -> Figure:
    has_classes = bool(record.class_names)
    if has_classes:
        title = f"ECE {record.metrics['ece']:.4f} with {bins} bins (larger dots hold more)"
    else:
        title = "The method's own intervals"
    reliability = metric_suite(split).reliability(split.confidence, split.losses, bins)
    return as_figure(charts.reliability_plot(reliability, has_classes, BLUE), title)


def _figures_of_examples(
    folder: RunFolder, record: Finished, split: Outputs
) -> Iterator[NamedFigure]:
    """Yield the figures that show single inputs or targets, which may be private."""
    if isinstance(split, RegressionOutputs):
        plot = charts.against_truth_plot(split, BLUE)
        yield plot.name, as_figure(plot, f"{plot.caption}, with two spreads")
    arrays, class_names = folder.examples(), record.class_names
    if "images" in arrays:
        yield "most_uncertain", examples.uncertain_images(arrays, class_names, record.ood_score)
    if "line_mean" in arrays:
        yield "band", examples.band(arrays)
    if "grid_x" in arrays:
        yield "maps", examples.plane_maps(arrays, class_names, record.ood_score)
