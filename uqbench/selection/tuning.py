"""Gives every job that asks for it the same number of trials, and then its best values.

The trainer is tuned first, once for each data set and backbone, so that the methods still share
their plain network. Each method's own options follow, and then those of its score and calibrator.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

from uqbench.core.search_space import Subject
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Listener, Outcome, Tuned
from uqbench.selection.sampler import Values
from uqbench.selection.study import Study, TrialNotStoredError, on_validation_data
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest

_SUBJECTS: tuple[Subject, ...] = get_args(Subject)
_FITS_PER_TRIAL = 2  # one, or three on small data; it serves only to estimate the time left


class _Pending(NamedTuple):
    study: Study
    job: Job  # as the study runs it
    waiting: list[int]  # the indices of the jobs that get its values


def tune(
    jobs: Sequence[Job], executor: Executor, listener: Listener
) -> tuple[list[Job], dict[int, Outcome]]:
    """Return the jobs with their chosen values, and by index the outcomes of those that failed."""
    due = _due(jobs)
    for pending in _all_studies(due):
        _require_valid_space(pending.study, pending.job)

    chosen: dict[int, Values] = {index: {} for index in due}
    ended: dict[int, Outcome] = {}
    for step in range(len(_SUBJECTS)):
        studies = _studies(due, step)
        for number, tuned in _run_studies(studies, executor):
            listener.study_ended(
                tuned, _FITS_PER_TRIAL * studies[number].job.experiment.tune.trials
            )
            for index in studies[number].waiting:
                if tuned.error:
                    ended[index] = _outcome_of_failure(jobs[index], tuned)
                    del due[index]
                else:
                    chosen[index] |= tuned.values
                    due[index] = due[index].with_options(tuned.values)

    tuned_jobs = list(jobs)
    for index, job in due.items():
        record = {"tune.chosen": chosen[index], "tune.split": job.experiment.split_id}
        tuned_jobs[index] = job.with_options(record)
    return tuned_jobs, ended


def expected_fits(jobs: Sequence[Job]) -> int:
    """Estimate how many models tuning these jobs will fit."""
    trials = sum(pending.job.experiment.tune.trials for pending in _all_studies(_due(jobs)))
    return _FITS_PER_TRIAL * trials


def _due(jobs: Sequence[Job]) -> dict[int, Job]:
    return {index: job for index, job in enumerate(jobs) if job.experiment.tune.is_due}


def _all_studies(jobs: dict[int, Job]) -> list[_Pending]:
    return [pending for step in range(len(_SUBJECTS)) for pending in _studies(jobs, step)]


def _studies(jobs: dict[int, Job], step: int) -> list[_Pending]:
    """Return each job's study at this step. Jobs that differ only in their seeds share theirs."""
    studies: dict[str, _Pending] = {}
    for index, job in jobs.items():
        assert job.search
        subjects = [subject for subject in _SUBJECTS if subject in job.experiment.identity()]
        if step >= len(subjects) or not job.search.spaces[subjects[step]]:
            continue
        study = Study(subjects[step], job.search.spaces[subjects[step]])
        studied = _for_study(job, study.subject)
        options = on_validation_data(studied.experiment), studied.experiment.tune, studied.settings
        key = digest(study, [group.as_config() for group in options])
        studies.setdefault(key, _Pending(study, studied, [])).waiting.append(index)
    return list(studies.values())


def _for_study(job: Job, subject: Subject) -> Job:
    """Strip what does not bear on the subject, so that jobs which differ in it share the study."""
    experiment = job.experiment
    if subject != "score" and experiment.tune.metric != "auroc":
        experiment = replace(experiment, score=None)
    if subject != "calibrator":
        experiment = replace(experiment, calibrator=None)
    if subject != "trainer":
        return job.with_experiment(experiment)
    assert job.search
    experiment = replace(experiment, method=job.search.plain_method)
    return replace(job, experiment=experiment, command=replace(job.command, is_optional=False))


def _run_studies(studies: Sequence[_Pending], executor: Executor) -> Iterator[tuple[int, Tuned]]:
    """Yield each study's index and how it ended."""
    tasks = {number: (study, job) for number, (study, job, _) in enumerate(studies)}
    if executor.has_workers:
        for number, (study, job) in list(tasks.items()):
            with suppress(TrialNotStoredError):  # a finished study needs no worker
                yield number, replace(study, may_train=False)(job, lambda _: None)
                del tasks[number]
    if len(tasks) < executor.resources.slots:
        executor.train_ahead(study.first_fits(job) for study, job in tasks.values())
    for number, ending in executor.results(tasks):
        if isinstance(ending, Exception):
            study, job = tasks[number]
            ending = Tuned(study.subject, job.key, error="Its worker was killed.")
        yield number, ending


def _outcome_of_failure(job: Job, tuned: Tuned) -> Outcome:
    if tuned.is_left_out:
        return Outcome(job.key, "left out", error=tuned.error)
    return Outcome(job.key, "failed", error=f"Tuning the {tuned.subject} failed: {tuned.error}")


def _require_valid_space(study: Study, job: Job) -> None:
    for dimension in study.space:
        for value in dimension.extremes():
            try:
                job.with_options({dimension.name: value})
            except UserError as error:
                raise UserError(f"{study.subject}.search_space allows too much: {error}") from error
