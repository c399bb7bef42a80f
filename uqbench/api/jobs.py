"""The edge between Hydra and the typed core: builds jobs from a plan's configs, and runs them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import get_args

from uqbench.api.arguments import with_data
from uqbench.config.build import build, unknown_option
from uqbench.config.implied import plain_method_config
from uqbench.config.mistakes import no_effect
from uqbench.config.plan import Objects, Plan, Request, single_request
from uqbench.config.search_space import read_search_space
from uqbench.core.launcher import Launcher
from uqbench.core.method import Method
from uqbench.core.options import option_hints
from uqbench.core.search_space import Subject
from uqbench.engine.cache import FolderCache
from uqbench.pipeline.executor import Executor
from uqbench.pipeline.experiment import Experiment
from uqbench.pipeline.job import Command, Job, RunSettings, SearchPlan
from uqbench.pipeline.outcome import Listener
from uqbench.pipeline.resources import resources_for
from uqbench.pipeline.session import session
from uqbench.pipeline.sweep import Completed, conclude, distinct, run_jobs
from uqbench.results.store import Store
from uqbench.results.wandb_client import is_disabled
from uqbench.selection.tuning import expected_fits, tune
from uqbench.system.errors import UserError
from uqbench.system.revisions import code_versions


def run_plan(plan: Plan, listener: Listener, ranks: bool) -> Completed:
    """Check all jobs of a plan, tune those that ask for it, and run them."""
    with session(plan.requests[0].import_dirs):
        jobs = distinct([job_of(request) for request in plan.requests])
        with executor_for(jobs, plan.launcher, listener) as executor:
            listener.expect(len(jobs) + expected_fits(jobs))
            jobs, ended = tune(jobs, executor, listener)
            return conclude(run_jobs(jobs, executor, listener, ended), ranks)


def job_from(overrides: Sequence[str], data: object = None) -> Job:
    """Return the one job that these overrides ask for, on a DataFrame or arrays if given."""
    return job_of(single_request(overrides, Objects(data)))


def job_of(request: Request) -> Job:
    """Check a request's config, and build its job. Call this in a session."""
    try:
        experiment, settings = _build(request)
    except UserError as error:
        if request.in_sweep and str(error).startswith("method."):  # methods share option names
            raise UserError(f"For {request.config['method'].get('name')}, {error}") from error
        raise
    _require_effect(experiment, request)
    # The code is read now, so that an edit during the sweep is not credited to what is loaded.
    parts = [experiment.composed, *experiment.composed.nested(), *experiment.metric.values()]
    code_versions(*map(type, parts))

    command = Command(
        text=request.command,
        overrides=request.overrides,
        options_set=request.keys,
        config=request.config,
        experiment=experiment,
        settings=settings,
        invocation=request.invocation,
        import_dirs=request.import_dirs,
        has_classes_in_memory=bool(request.objects.classes),
        in_sweep=request.in_sweep,
        n_changed_options=request.n_changed_options,
        is_optional=request.is_optional,
    )
    store = Store(Path(settings.output_dir).expanduser())
    cache = FolderCache(store.cache_dir, request.invocation if settings.force else None)
    search = _search_plan(request, experiment) if experiment.tune.is_due else None
    return Job(experiment, settings, command, cache, search)


@contextmanager
def executor_for(
    jobs: Sequence[Job], launcher: Launcher | None, listener: Listener
) -> Iterator[Executor]:
    """Make sure that the jobs can be stored, and give the executor that will run them."""
    for store in dict.fromkeys(job.store for job in jobs):
        store.require_writable()
    with Executor(resources_for(jobs, launcher), listener.note) as executor:
        if executor.has_workers:
            _import_ahead(jobs[0].settings)
        yield executor


def _build(request: Request) -> tuple[Experiment, RunSettings]:
    """Divide the top level of the config between the experiment and the settings of its run."""
    config, classes = request.config, request.objects.classes
    of_experiment, of_run = option_hints(Experiment), option_hints(RunSettings)
    for name in config:
        if name not in of_experiment and name not in of_run:
            raise unknown_option(name, [*of_experiment, *of_run])
    node = {name: value for name, value in config.items() if name in of_experiment}
    experiment = build(Experiment, node, classes=classes)
    settings = build(RunSettings, {name: config[name] for name in config if name in of_run})
    if request.objects.data is not None:
        experiment = replace(
            experiment, dataset=with_data(experiment.dataset, request.objects.data)
        )
    return experiment, settings


def _require_effect(experiment: Experiment, request: Request) -> None:
    """Refuse options that others make void."""
    if experiment.score and not request.in_sweep and "method.ood_score" in request.keys:
        raise no_effect("method.ood_score", f"score={experiment.score.name} takes its place")
    if experiment.active.has_idle_options:
        raise no_effect("active", "active.budget is not set")
    if experiment.tune.chosen and experiment.tune.split not in (None, experiment.split_id):
        raise UserError(
            "This config was tuned on another split, whose rows may be this one's test set. Run "
            "the command in its run.json with your changes, which tunes it again."
        )


def _search_plan(request: Request, experiment: Experiment) -> SearchPlan:
    spaces = {}
    for subject in get_args(Subject):
        if subject in experiment.identity():
            space = read_search_space(request.config[subject], subject)
            spaces[subject] = [option for option in space if option.name not in request.keys]
    return SearchPlan(spaces, build(Method, plain_method_config(request.config), "method"))


def _import_ahead(settings: RunSettings) -> None:
    """Import slow libraries once before workers are forked, in place of once in each."""
    if not is_disabled(settings.wandb.mode):
        import_module("wandb")
        import_module("pandas")  # for W&B's tables
    if settings.figures:
        import_module("uqbench.figures.run")
