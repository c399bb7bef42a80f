"""Tune one config group of one job, on examples that are in no test set."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np

from uqbench.core.roles import Role
from uqbench.engine.devices import choose_device
from uqbench.engine.fit import InapplicableError
from uqbench.pipeline.evaluate import headline_metrics
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Tuned
from uqbench.selection.search_space import Dimension, Search, Values, read_space
from uqbench.system.errors import UserError, cause
from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest
from uqbench.system.memory import as_refusal
from uqbench.system.progress import progress_bar

Subject = Literal["trainer", "method", "score", "calibrator"]
ENOUGH_TO_SCORE = 500  # a smaller validation split is too noisy, so train and val are folded
_INNER_FOLDS = 3
_LARGER_IS_BETTER = ("accuracy", "auroc")
_PROPOSALS_PER_TRIAL = 10  # a sampler may propose values that were tried already
NO_OOD = (
    "validation OOD examples. Name classes that stand for the unknown, as in "
    "'dataset.holdout=[NAME]', or a file of such inputs, as in +dataset.val_ood.NAME=PATH."
)


class NotTriedError(Exception):
    """A study that may only read its stored trials needs another."""


def searched(job: Job, subject: Subject) -> list[Dimension]:
    """An option that the command sets stays as it is."""
    space = read_space(job.request.config[subject], subject)
    return [each for each in space if each.name not in job.request.keys]


def off_the_test_set(job: Job) -> Job:
    """What all trials start from. It is the same for every seed, and whatever is evaluated."""
    plain = {"tune": {}, "evaluate": "val", "shift": False, "seed": 0, "dataset.inner_fold": None}
    return job.having(plain)


def inner_folds(job: Job, most: int) -> int:
    """One if the validation split will do alone, and else as many as the data can fill."""
    train, val = (job.data().splits[name] for name in ("train", "val"))
    shares_groups = val.groups is not None and np.isin(val.groups, np.asarray(train.groups)).any()
    for folds in range(most, 1, -1) if len(val) < ENOUGH_TO_SCORE or shares_groups else ():
        with suppress(UserError):
            for fold in range(folds):
                replace(job, dataset=replace(job.dataset, inner_fold=(fold, folds))).data()
            return folds
    return 1


@dataclass(frozen=True)
class Study:
    subject: Subject
    may_train: bool = True

    def __call__(self, job: Job, note: Callable[[str], None]) -> Tuned:
        try:
            trials = _Trials(off_the_test_set(job), self.may_train)
            with job.store.lock(trials.file.name):
                return self._best(job, searched(job, self.subject), trials)
        except NotTriedError:
            raise
        except Exception as error:
            is_left_out = job.request.is_optional and isinstance(error, InapplicableError)
            message = cause(as_refusal(error))
            return Tuned(self.subject, job.key, error=message, is_left_out=is_left_out)

    def opening_fits(self, job: Job) -> list[Job]:
        """Those of the first trials, which depend on no result. Call in a session."""
        trains = self.subject == "method" and job.method.training_effort >= 1
        if not (trains or self.subject == "trainer"):
            return []  # its trials share one network
        with suppress(Exception):  # the study meets the same error, and reports it
            trials = _Trials(off_the_test_set(job), may_train=False)
            rounds = _rounds(job, searched(job, self.subject), trials)
            budget, start = math.ceil((job.tune.trials - 1) / len(rounds)), _start(rounds)
            proposals = Search(next(iter(rounds.values())), budget).opening()
            distinct = {digest(start | own): start | own for own in [{}, *proposals]}
            opening = list(distinct.values())[: budget + 1]
            return [own for values in opening for own in trials.jobs(values)]
        return []

    def _best(self, job: Job, space: list[Dimension], trials: "_Trials") -> Tuned:
        """The first trial has the configured values, and only a better one replaces them."""
        rounds = _rounds(job, space, trials)
        best = start = _start(rounds)
        if (
            job.tune.metric == "auto"
            and "nll" in rounds
            and {"nll", "crps"} & {*trials.tried(start)} == {"crps"}
        ):
            rounds = {"crps": rounds.pop("nll"), **rounds}  # quantiles have no density
        figures = {}
        with progress_bar(f"tuning {job.key.method}", job.tune.trials) as bar:
            for number, (metric, dimensions) in enumerate(rounds.items()):
                trials.loss(best, metric)
                budget = math.ceil((job.tune.trials - trials.count) / (len(rounds) - number))
                search, last = Search(dimensions, budget), trials.count + budget
                for _ in range(_PROPOSALS_PER_TRIAL * budget):
                    if trials.count >= last or (proposed := search.ask()) is None:
                        break
                    search.tell(loss := trials.loss(best | proposed, metric))
                    best = best | proposed if loss < trials.loss(best, metric) else best
                    bar.update(trials.count - bar.n)
        for metric in rounds:
            if math.isinf(trials.loss(best, metric)):
                if "error" not in trials.tried(start):
                    raise UserError(f"tune.metric={metric} is no metric of {job.key.method} here.")
                raise UserError(
                    f"Every trial failed. The first: {trials.tried(start).get('error')}"
                )
            figures[metric] = tuple(
                trials.tried(own).get(metric, math.nan) for own in (start, best)
            )
        return Tuned(self.subject, job.key, best, trials.count, figures)


def _rounds(job: Job, space: list[Dimension], trials: "_Trials") -> dict[str, list[Dimension]]:
    """The options to tune, by the metric that judges them, in the order of their turns."""
    has_ood = bool(trials.job.data().having(Role.OOD))
    if job.tune.metric == "auroc" and not has_ood:
        raise UserError(f"tune.metric=auroc needs {NO_OOD}")
    rounds: dict[str, list[Dimension]] = {}
    for each in sorted(space, key=lambda each: each.kind):
        if job.tune.metric != "auto":
            rounds.setdefault(job.tune.metric, []).append(each)
        elif each.kind == "probabilities" or has_ood:
            rounds.setdefault("nll" if each.kind == "probabilities" else "auroc", []).append(each)
    return rounds


def _start(rounds: dict[str, list[Dimension]]) -> Values:
    return {each.name: each.start for own in rounds.values() for each in own}


class _Trials:
    """The figures of each set of values. They are stored as they come, so that a study resumes."""

    def __init__(self, job: Job, may_train: bool) -> None:
        self.job, self._may_train, self._used = job, may_train, set[str]()
        marks = job.fingerprints()
        inputs = job.options, job.declared, marks.data, marks.code, job.metrics.identity()
        self.file = job.store.trials_file(job.key, digest(inputs))

    @cached_property
    def _folds(self) -> int:
        return inner_folds(self.job, _INNER_FOLDS)

    @property
    def count(self) -> int:
        return len(self._used)

    def jobs(self, values: Values) -> list[Job]:
        """One for each fold."""
        folds = ({"dataset.inner_fold": [fold, self._folds]} for fold in range(self._folds))
        return [self.job.having(values | fold) for fold in folds]

    def loss(self, values: Values, metric: str) -> float:
        value = self.tried(values).get(metric, math.nan)
        return math.inf if math.isnan(value) else -value if metric in _LARGER_IS_BETTER else value

    def tried(self, values: Values) -> dict[str, Any]:
        self._used.add(digest(values))
        stored = self._stored()
        for trial in stored:
            # Any failure may be the machine's, so none outlasts its command.
            lasts = not (self.job.force or "error" in trial)
            is_current = lasts or trial["invocation"] == self.job.request.invocation
            if is_current and digest(trial["values"]) == digest(values):
                return trial
        if not self._may_train:
            raise NotTriedError
        trial = {
            "values": values,
            **self._figures(values),
            "invocation": self.job.request.invocation,
        }
        others = [each for each in stored if each["values"] != values]
        with atomic_path(self.file, is_locked=True) as path:
            path.write_text(json.dumps([*others, trial], indent=1) + "\n", encoding="utf-8")
        return trial

    def _stored(self) -> list[dict[str, Any]]:
        try:
            trials = json.loads(self.file.read_text(encoding="utf-8"))
            return [trial for trial in trials if {"values", "invocation"} <= trial.keys()]
        except (OSError, ValueError, TypeError, AttributeError):
            return []  # none yet, or damaged

    def _figures(self, values: Values) -> dict[str, Any]:
        jobs = self.jobs(values)
        choose_device(self.job.device, self.job.request.number)  # its absence ends the study
        try:
            found = [headline_metrics(job, job.cache, job.hardware) for job in jobs]
        except Exception as error:
            if isinstance(error, OSError) or as_refusal(error) is not error:
                raise  # a full disk or memory says nothing of these values
            if self.count == 1 and isinstance(error, InapplicableError):
                raise
            return {"error": cause(error)}
        shared = [name for name in found[0] if all(name in fold for fold in found)]
        figures = {name: fmean(fold[name] for fold in found) for name in shared}
        if aurocs := [value for name, value in figures.items() if name.startswith("auroc_")]:
            figures["auroc"] = fmean(aurocs)
        return figures
