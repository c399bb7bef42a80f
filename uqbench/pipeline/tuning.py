"""Give every job that asks for it the same number of trials, and then its best values.

The trainer is tuned first, once for each data set and backbone, so that the methods still share
their plain network. Each method's own options follow.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import yaml

from uqbench.config import CONF
from uqbench.config.implied import plain_method
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.launch import Crew
from uqbench.pipeline.outcome import Listener, Outcome, Tuned
from uqbench.pipeline.plan import Request
from uqbench.pipeline.search_space import extremes
from uqbench.pipeline.study import NotTriedError, Study, Subject, off_the_test_set, searched
from uqbench.system.errors import UserError, cause
from uqbench.system.fingerprint import digest

Pair = tuple[Job, Request]
_SUBJECTS: tuple[Subject, ...] = ("trainer", "method")
_FITS_PER_TRIAL = 2  # one, or three on small data; it serves only to estimate the time left


class _Pending(NamedTuple):
    study: Study
    request: Request
    places: list[int]  # of the jobs that wait for it


def tune(jobs: Sequence[Pair], crew: Crew, listener: Listener) -> list[Pair | Outcome]:
    """Each job with its chosen values, or the outcome that tuning ended it with."""
    due, ended = _due(jobs), dict[int, Outcome]()
    for study, request, _ in _round(due, 0) + _round(due, 1):
        _require_valid_space(request, study.subject)

    chosen = {place: dict[str, object]() for place in due}
    for number in range(2):
        pending = _round({place: due[place] for place in due if place not in ended}, number)
        for study_number, tuned in _carried_out(pending, crew):
            places = pending[study_number].places
            listener.study_ended(tuned, _FITS_PER_TRIAL * due[places[0]][0].tune.trials)
            for place in places:
                job, request = due[place]
                if tuned.is_left_out:
                    ended[place] = Outcome(job.key, "left out", None, error=tuned.error)
                elif tuned.error:
                    error = f"Tuning the {tuned.subject} failed: {tuned.error}"
                    ended[place] = Outcome(job.key, "failed", None, error=error)
                chosen[place] |= tuned.values
                due[place] = job, request.having(tuned.values)
    for place, (job, request) in due.items():
        request = request.having({"tune.chosen": chosen[place], "tune.split": job.split_id})
        due[place] = job_of(request), request
    return [ended.get(place) or due.get(place, pair) for place, pair in enumerate(jobs)]


def expected_fits(jobs: Sequence[Pair]) -> int:
    pending = _round(_due(jobs), 0) + _round(_due(jobs), 1)
    return _FITS_PER_TRIAL * sum(jobs[own.places[0]][0].tune.trials for own in pending)


def _due(jobs: Sequence[Pair]) -> dict[int, Pair]:
    return {place: pair for place, pair in enumerate(jobs) if pair[0].tune.is_due}


def _round(jobs: dict[int, Pair], number: int) -> list[_Pending]:
    """Each job's first or second study. Jobs that differ only in their seeds share theirs."""
    found: dict[str, _Pending] = {}
    for place, (job, request) in jobs.items():
        subjects = [subject for subject in _SUBJECTS if subject in job.options]
        for subject in subjects[number : number + 1]:
            if space := searched(request, subject):
                own = _with_plain_network(request) if subject == "trainer" else request
                key = digest(subject, off_the_test_set(own).config, own.config["tune"], space)
                found.setdefault(key, _Pending(Study(subject), own, [])).places.append(place)
    return list(found.values())


def _with_plain_network(request: Request) -> Request:
    file = CONF / "method" / f"{plain_method(request.config)}.yaml"
    plain = {"error_score": "one_minus_max_prob", **yaml.safe_load(file.read_text("utf-8"))}
    plain.pop("search_space", None)
    return replace(request.having({"method": plain}), is_optional=False)


def _carried_out(pending: Sequence[_Pending], crew: Crew) -> Iterator[tuple[int, Tuned]]:
    tasks = [(study, job_of(request), request) for study, request, _ in pending]
    stored: dict[int, Tuned] = {}
    for place, (study, job, request) in enumerate(tasks) if crew.has_workers else ():
        with suppress(NotTriedError):  # a finished study needs no worker
            stored[place] = replace(study, may_train=False)(job, request, lambda _: None)
    yield from stored.items()
    rest = {place: task for place, task in enumerate(tasks) if place not in stored}
    if len(rest) < crew.staff.places:
        crew.work_ahead(study.opening_fits(job, request) for study, job, request in rest.values())
    for place, ending in crew.results(rest):
        if isinstance(ending, Exception):
            study, job, _ = tasks[place]
            error = f"Its worker was killed ({cause(ending)})."
            ending = Tuned(study.subject, job.key, error=error)
        yield place, ending


def _require_valid_space(request: Request, subject: Subject) -> None:
    for dimension in searched(request, subject):
        for value in extremes(dimension):
            try:
                job_of(request.having({dimension.name: value}))
            except UserError as error:
                raise UserError(f"{subject}.search_space allows too much: {error}") from error
