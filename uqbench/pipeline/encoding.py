"""Encodes the images of some jobs before workers take them on."""

from collections.abc import Iterable
from contextlib import suppress

from uqbench.core.image_backbone import has_image_stem
from uqbench.pipeline.datasets import DATA_ERRORS
from uqbench.pipeline.evaluate import prepare
from uqbench.pipeline.job import Job


def encode_ahead(jobs: Iterable[Job]) -> None:
    """Leave the jobs' frozen image features in the cache.

    This process has all cores and the terminal. A worker would encode on one core and without a
    progress bar, while the others waited for it.
    """
    done = set()
    for job in jobs:
        experiment = job.experiment
        key = repr((experiment.backbone, experiment.dataset, experiment.evaluate, job.cache))
        if key in done or not has_image_stem(experiment.backbone):
            continue
        # The job itself reports an error.
        with suppress(*DATA_ERRORS), prepare(experiment, job.cache, job.hardware) as prepared:
            for name, split in prepared.data.splits.items():
                if name not in prepared.data.out_of_fold:
                    prepared.batches(name, split)
            done.add(key)
