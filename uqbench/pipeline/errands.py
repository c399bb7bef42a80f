"""Training that idle workers do ahead of a job or a study, which then finds it in the cache."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from uqbench.pipeline import runner
from uqbench.pipeline.job import Job
from uqbench.pipeline.plan import Request


@dataclass(frozen=True)
class Errand:
    part: int | None  # among the method's independent fits, or the whole

    def __call__(self, job: Job, request: Request, _: Callable[[str], None]) -> None:
        # The job meets the same error, and reports it.
        with suppress(Exception), runner.prepared_for(job, request) as (prepared, blueprint):
            runner.fit_ahead(job, prepared, blueprint, self.part)


def errands_for(fits: list[tuple[Job, Request]], cores: int) -> list[tuple[Errand, Job, Request]]:
    """They divide the cores that one job would have had. A single one would gain nothing."""
    parts = [
        (Errand(part), job, request)
        for job, request in fits
        for part in range(len(job.method.independent_fits())) or [None]
    ]
    threads = max(cores // max(len(parts), 1), 1)
    shared = [(errand, job, replace(request, threads=threads)) for errand, job, request in parts]
    return shared if len(shared) > 1 else []
