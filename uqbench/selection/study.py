"""Tunes one group of options of one job, on examples that are in no test set."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from uqbench.core.roles import Role
from uqbench.core.search_space import Dimension, Subject
from uqbench.engine.devices import choose_device
from uqbench.engine.fit import InapplicableError
from uqbench.pipeline.datasets import DATA_ERRORS
from uqbench.pipeline.evaluate import headline_metrics
from uqbench.pipeline.experiment import Experiment, Tuning
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import OnNote, Tuned
from uqbench.results.trials import Trial, TrialLog
from uqbench.selection.sampler import Values, sampler_for
from uqbench.system.errors import UserError, cause
from uqbench.system.fingerprint import digest
from uqbench.system.memory import explain_out_of_memory
from uqbench.system.progress import progress_bar

_ENOUGH_TO_SCORE = 500  # a smaller validation split is too noisy, so train and val are folded
_INNER_FOLDS = 3
_LARGER_IS_BETTER = ("accuracy", "auroc")
_PROPOSALS_PER_TRIAL = 10  # a sampler may propose values that were tried already
NO_OOD = (
    "validation OOD examples. Name classes that stand for the unknown, as in "
    "'dataset.holdout=[NAME]', or a file of such inputs, as in +dataset.val_ood.NAME=PATH."
)
Rounds = dict[str, list[Dimension]]  # the options to tune, by the metric that judges them


class TrialNotStoredError(Exception):
    """A study that may only read its stored trials needs another one."""


def on_validation_data(experiment: Experiment) -> Experiment:
    """Return what all trials start from, which is the same for every seed and evaluated split."""
    dataset = replace(experiment.dataset, inner_fold=None)
    return replace(experiment, dataset=dataset, tune=Tuning(), evaluate="val", shift=False, seed=0)


@dataclass(frozen=True)
class Study:
    """A task that searches one subject's space for the values with the least validation loss."""

    subject: Subject
    space: list[Dimension]
    may_train: bool = True

    def __call__(self, job: Job, note: OnNote) -> Tuned:
        try:
            file = _trials_file(job)
            with job.store.lock(file.name) if file else nullcontext():
                return self._search(job, _Trials(job, TrialLog(file), self.may_train))
        except TrialNotStoredError:
            raise
        except Exception as error:  # one failure must not cost the other studies
            is_left_out = job.command.is_optional and isinstance(error, InapplicableError)
            message = cause(explain_out_of_memory(error))
            return Tuned(self.subject, job.key, error=message, is_left_out=is_left_out)

    def first_fits(self, job: Job) -> list[Job]:
        """Return the fits of the first trials, which depend on no result and can run at once."""
        method_trains = self.subject == "method" and job.experiment.method.training_effort >= 1
        if not (method_trains or self.subject == "trainer"):
            return []  # its trials share one network
        trials = _Trials(job, TrialLog(None), may_train=False)
        try:
            return self._first_fits(job, trials)
        except DATA_ERRORS:
            return []  # the study reports the error

    def _first_fits(self, job: Job, trials: "_Trials") -> list[Job]:
        rounds = self._rounds(job)
        if not rounds:
            return []
        start = _configured_values(rounds)
        budget = math.ceil((job.experiment.tune.trials - 1) / len(rounds))
        sampler = sampler_for(next(iter(rounds.values())), budget)
        proposals = [
            start,
            *(start | (sampler.ask() or {}) for _ in range(sampler.n_startup_trials)),
        ]
        distinct = list({digest(values): values for values in proposals}.values())[: budget + 1]
        return [job.with_experiment(fold) for values in distinct for fold in trials.folds(values)]

    def _search(self, job: Job, trials: "_Trials") -> Tuned:
        """Try the configured values first, and let only better ones replace them."""
        tuning, rounds = job.experiment.tune, self._rounds(job)
        start = _configured_values(rounds)
        if tuning.metric == "auto" and "nll" in rounds:
            metrics = trials.run(start).metrics
            if "crps" in metrics and "nll" not in metrics:  # quantiles have no density
                rounds = {"crps": rounds.pop("nll"), **rounds}

        best = start
        with progress_bar(f"tuning {job.key.method}", tuning.trials) as bar:
            for number, (metric, dimensions) in enumerate(rounds.items()):
                best_loss = trials.loss(best, metric)
                budget = math.ceil((tuning.trials - trials.count) / (len(rounds) - number))
                sampler, last_trial = sampler_for(dimensions, budget), trials.count + budget
                for _ in range(_PROPOSALS_PER_TRIAL * budget):
                    proposal = sampler.ask() if trials.count < last_trial else None
                    if proposal is None:
                        break
                    loss = trials.loss(best | proposal, metric)
                    sampler.tell(loss)
                    if loss < best_loss:
                        best, best_loss = best | proposal, loss
                    bar.update(trials.count - bar.n)

        figures = {}
        for metric in rounds:
            first = trials.run(start)
            if math.isinf(trials.loss(best, metric)):
                if first.error is None:
                    raise UserError(f"tune.metric={metric} is no metric of {job.key.method} here.")
                raise UserError(f"Every trial failed. The first: {first.error}")
            figures[metric] = first.metrics.get(metric, math.nan), trials.run(best).metrics[metric]
        return Tuned(self.subject, job.key, best, trials.count, figures)

    def _rounds(self, job: Job) -> Rounds:
        """Return the rounds in their order: the probabilities' options, and then the score's."""
        metric = job.experiment.tune.metric
        has_ood = bool(on_validation_data(job.experiment).data().splits_with_role(Role.OOD))
        if metric == "auroc" and not has_ood:
            raise UserError(f"tune.metric=auroc needs {NO_OOD}")
        rounds: Rounds = {}
        for dimension in sorted(self.space, key=lambda dimension: dimension.effect):
            if metric != "auto":
                rounds.setdefault(metric, []).append(dimension)
            elif dimension.effect == "probabilities":
                rounds.setdefault("nll", []).append(dimension)
            elif has_ood:
                rounds.setdefault("auroc", []).append(dimension)
        return rounds


class _Trials:
    """Measures sets of values on a job's validation data, each set once."""

    def __init__(self, job: Job, log: TrialLog, may_train: bool) -> None:
        self._job, self._log, self._may_train = job, log, may_train
        self._experiment = on_validation_data(job.experiment)
        self._tried: set[str] = set()

    @property
    def count(self) -> int:
        """How many different sets of values this study has asked for."""
        return len(self._tried)

    def loss(self, values: Values, metric: str) -> float:
        """Return the metric such that less is better, and infinity if the trial failed."""
        value = self.run(values).metrics.get(metric, math.nan)
        if math.isnan(value):
            return math.inf
        return -value if metric in _LARGER_IS_BETTER else value

    def run(self, values: Values) -> Trial:
        """Return the trial of these values, from the log if it still holds."""
        self._tried.add(digest(values))
        invocation = self._job.command.invocation
        if trial := self._log.find(values):
            # Any failure may be the machine's, so none outlasts its command.
            outlasts_command = trial.error is None and not self._job.settings.force
            if outlasts_command or trial.invocation == invocation:
                return trial
        if not self._may_train:
            raise TrialNotStoredError
        trial = self._measure(Trial(values, invocation))
        self._log.add(trial)
        return trial

    def folds(self, values: Values) -> list[Experiment]:
        """Return an experiment with these values for each inner fold."""
        experiment = self._experiment.with_options(values)
        return [_on_fold(experiment, fold, self._n_folds) for fold in range(self._n_folds)]

    @cached_property
    def _n_folds(self) -> int:
        """One if the validation split will do alone, and else as many as the data can fill."""
        splits = self._experiment.data().splits
        train, val = splits["train"], splits["val"]
        shares_groups = False
        if train.groups is not None and val.groups is not None:
            shares_groups = bool(np.isin(val.groups, train.groups).any())
        if len(val) >= _ENOUGH_TO_SCORE and not shares_groups:
            return 1
        for n_folds in range(_INNER_FOLDS, 1, -1):
            try:
                for fold in range(n_folds):
                    _on_fold(self._experiment, fold, n_folds).data()
            except UserError:
                continue
            return n_folds
        return 1

    def _measure(self, trial: Trial) -> Trial:
        """Return the trial with its mean metrics over the folds, or with its error."""
        cache, hardware = self._job.cache, self._job.hardware
        folds = self.folds(trial.values)
        choose_device(hardware.device, hardware.worker)  # its absence ends the study
        try:
            by_fold = [headline_metrics(fold, cache, hardware) for fold in folds]
        except Exception as error:
            if isinstance(error, OSError) or explain_out_of_memory(error) is not error:
                raise  # a full disk or memory says nothing of these values
            if self.count == 1 and isinstance(error, InapplicableError):
                raise
            return replace(trial, error=cause(error))
        names = [name for name in by_fold[0] if all(name in fold for fold in by_fold)]
        metrics = {name: fmean(fold[name] for fold in by_fold) for name in names}
        if aurocs := [value for name, value in metrics.items() if name.startswith("auroc_")]:
            metrics["auroc"] = fmean(aurocs)
        return replace(trial, metrics=metrics)


def _on_fold(experiment: Experiment, fold: int, n_folds: int) -> Experiment:
    return replace(experiment, dataset=replace(experiment.dataset, inner_fold=(fold, n_folds)))


def _configured_values(rounds: Rounds) -> Values:
    dimensions = (dimension for of_round in rounds.values() for dimension in of_round)
    return {dimension.name: dimension.start for dimension in dimensions}


def _trials_file(job: Job) -> Path | None:
    """Return the study's file, whose name hashes all that its figures rest on.

    A job that may write nothing has none.
    """
    if not job.may_write:
        return None
    experiment = on_validation_data(job.experiment)
    fingerprints = experiment.fingerprints()
    inputs = (
        experiment.identity(),
        experiment.declared,
        fingerprints.data,
        fingerprints.code,
        experiment.metrics.identity(),
    )
    return job.store.trials_file(experiment.key, digest(inputs))
