"""Give every job that asks for it the same number of trials, and then its best values.

The trainer is tuned first, once for each data set and backbone, so that the methods still share
their plain network. Each method's own options follow, and then those of its parts.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

import yaml

from uqbench.config import CONF
from uqbench.config.implied import plain_method
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.outcome import Listener, Outcome, Tuned
from uqbench.pipeline.plan import Plan
from uqbench.pipeline.sweep import Completed, conclude, run_jobs, started
from uqbench.selection.search_space import extremes
from uqbench.selection.study import NotTriedError, Study, Subject, off_the_test_set, searched
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest

_SUBJECTS: tuple[Subject, ...] = get_args(Subject)
_FITS_PER_TRIAL = 2  # one, or three on small data; it serves only to estimate the time left


class _Pending(NamedTuple):
    study: Study
    job: Job
    places: list[int]  # of the jobs that wait for it


def carry_out(plan: Plan, listener: Listener, ranks: bool) -> Completed:
    """Tune the plan's jobs where they ask for it, and run them."""
    with started(plan, listener) as (jobs, executor):
        listener.expect(len(jobs) + expected_fits(jobs))
        jobs, ended = tune(jobs, executor, listener)
        return conclude(run_jobs(jobs, executor, listener, ended), ranks)


def tune(
    jobs: Sequence[Job], executor: Executor, listener: Listener
) -> tuple[list[Job], dict[int, Outcome]]:
    """The jobs with their chosen values, and by place the outcomes of those that tuning ended."""
    due, ended = _due(jobs), dict[int, Outcome]()
    for study, job, _ in _all_studies(due):
        _require_valid_space(job, study.subject)

    chosen = {place: dict[str, object]() for place in due}
    for number in range(len(_SUBJECTS)):
        pending = _round({place: due[place] for place in due if place not in ended}, number)
        for study_number, tuned in _carried_out(pending, executor):
            _, job, places = pending[study_number]
            listener.study_ended(tuned, _FITS_PER_TRIAL * job.tune.trials)
            for place in places:
                if tuned.is_left_out:
                    ended[place] = Outcome(jobs[place].key, "left out", None, error=tuned.error)
                elif tuned.error:
                    error = f"Tuning the {tuned.subject} failed: {tuned.error}"
                    ended[place] = Outcome(jobs[place].key, "failed", None, error=error)
                chosen[place] |= tuned.values
                due[place] = due[place].having(tuned.values)
    done = {
        place: job.having({"tune.chosen": chosen[place], "tune.split": job.split_id})
        for place, job in due.items()
        if place not in ended
    }
    return [done.get(place, job) for place, job in enumerate(jobs)], ended


def expected_fits(jobs: Sequence[Job]) -> int:
    return _FITS_PER_TRIAL * sum(own.job.tune.trials for own in _all_studies(_due(jobs)))


def _due(jobs: Sequence[Job]) -> dict[int, Job]:
    return {place: job for place, job in enumerate(jobs) if job.tune.is_due}


def _all_studies(jobs: dict[int, Job]) -> list[_Pending]:
    return [own for number in range(len(_SUBJECTS)) for own in _round(jobs, number)]


def _round(jobs: dict[int, Job], number: int) -> list[_Pending]:
    """Each job's study of this number. Jobs that differ only in their seeds share theirs."""
    found: dict[str, _Pending] = {}
    for place, job in jobs.items():
        subjects = [subject for subject in _SUBJECTS if subject in job.options]
        for subject in subjects[number : number + 1]:
            if space := searched(job, subject):
                own = _studied(job, subject)
                config = off_the_test_set(own).request.config
                key = digest(subject, config, own.request.config["tune"], space)
                found.setdefault(key, _Pending(Study(subject), own, [])).places.append(place)
    return list(found.values())


def _studied(job: Job, subject: Subject) -> Job:
    """Without what comes after the subject, so that jobs which differ in that share the study."""
    judges = {subject, "score"} if job.tune.metric == "auroc" else {subject}
    config = dict(job.request.config)
    for part in job.parts:
        if part.group not in judges:
            del config[part.group]
    if subject != "trainer":
        return job_of(replace(job.request, config=config))
    file = CONF / "method" / f"{plain_method(config)}.yaml"
    plain = {"error_score": "one_minus_max_prob", **yaml.safe_load(file.read_text("utf-8"))}
    plain.pop("search_space", None)
    return job_of(replace(job.request, config=config | {"method": plain}, is_optional=False))


def _carried_out(pending: Sequence[_Pending], executor: Executor) -> Iterator[tuple[int, Tuned]]:
    stored: dict[int, Tuned] = {}
    for place, (study, job, _) in enumerate(pending) if executor.has_workers else ():
        with suppress(NotTriedError):  # a finished study needs no worker
            stored[place] = replace(study, may_train=False)(job, lambda _: None)
    yield from stored.items()
    rest = {place: (own.study, own.job) for place, own in enumerate(pending) if place not in stored}
    if len(rest) < executor.resources.places:
        executor.prefetch(study.opening_fits(job) for study, job in rest.values())
    for place, ending in executor.results(rest):
        if isinstance(ending, Exception):
            study, job = rest[place]
            ending = Tuned(study.subject, job.key, error="Its worker was killed.")
        yield place, ending


def _require_valid_space(job: Job, subject: Subject) -> None:
    for dimension in searched(job, subject):
        for value in extremes(dimension):
            try:
                job.having({dimension.name: value})
            except UserError as error:
                raise UserError(f"{subject}.search_space allows too much: {error}") from error
