"""Keeps in one fold the repeated shots that only a frozen encoder's features show."""

import numpy as np

from uqbench.core.data import Data
from uqbench.engine.image_stem import ImageStem
from uqbench.engine.prepared import PreparedData
from uqbench.maths.embeddings import Directions
from uqbench.pipeline.experiment import Experiment
from uqbench.system.notice import Notice
from uqbench.system.sharing import shared


def with_copies_grouped(experiment: Experiment, prepared: PreparedData) -> PreparedData:
    """Return the data with such shots grouped, if their training images are scored out of fold."""
    data = prepared.data
    if not (data.out_of_fold and isinstance(prepared.stem, ImageStem)):
        return prepared

    def directions() -> np.ndarray:
        features = prepared.seen["train"].inputs.cpu()
        return Directions(prepared.task.vector_blocks).fit(features)(features).numpy()

    def search() -> Data | None:
        grouped = experiment.dataset.with_copies_grouped(data, directions)
        return None if grouped is data else grouped

    options = experiment.dataset, experiment.backbone, experiment.evaluate, experiment.metrics.by
    grouped = shared("repeated shots", (repr(options), data.training_fingerprint), search)
    if grouped is None:
        return prepared
    groups = grouped.splits["train"].groups
    assert groups is not None
    note = Notice(
        "repeated_shots",
        "To the encoder, {count:,} training images look like further shots of another, so the "
        "folds keep those together. dataset.group=null draws the folds at random.",
        count=len(groups) - len(np.unique(groups)),
    )
    regrouped = prepared.with_data(grouped)
    regrouped.remarks = prepared.remarks._replace(notes=(*prepared.remarks.notes, note))
    return regrouped
