"""The figures in a run's folder."""

import shutil
from collections.abc import Iterator

from matplotlib.figure import Figure

from uqbench.figures import charts, examples, forecasts
from uqbench.figures.style import house_style
from uqbench.metrics.outputs import SplitForecasts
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


def _figures(folder: RunFolder, record: Finished) -> Iterator[tuple[str, Figure]]:
    evaluated, score, names = record.evaluate, record.ood_score, record.class_names
    known = folder.predictions(evaluated)
    if history := folder.history():
        yield "training", charts.training_curves(history)
    yield "reliability", charts.reliability_diagram(known, folder.settings().bins)
    if ood := record.ood_splits:
        scores = {split: folder.predictions(split).scores[score] for split in ood}
        yield "scores", charts.score_histograms({evaluated: known.scores[score], **scores}, score)
    if not shows_examples(folder.config()):  # an earlier release stored them unasked
        return
    if isinstance(known, SplitForecasts):
        yield "predicted", forecasts.against_truth(known)
    arrays = folder.examples()
    if "images" in arrays:
        yield "most_uncertain", examples.uncertain_images(arrays, names, score)
    if "line_mean" in arrays:
        yield "band", forecasts.band(arrays)
    if "grid_x" in arrays:
        yield "maps", examples.plane_maps(arrays, names, score)
