"""`choose` from its plan to the stored model: reads the portfolio, selects, and saves once."""

import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from uqbench.api.backbone_choice import backbone_for
from uqbench.api.jobs import executor_for, job_of
from uqbench.config.build import build
from uqbench.config.implied import has_target
from uqbench.config.plan import Plan, Request
from uqbench.config.portfolios import (
    DEFAULT_PORTFOLIOS,
    FOR_IMAGE_FEATURES,
    FOR_OTHER_INPUTS,
    FOR_VECTORS,
    default_blend_config,
)
from uqbench.core.image_backbone import has_image_stem
from uqbench.methods.blend import Blend
from uqbench.pipeline.encoding import encode_ahead
from uqbench.pipeline.job import Job
from uqbench.pipeline.outcome import Listener
from uqbench.pipeline.session import session
from uqbench.pipeline.sweep import Completed, distinct, run_jobs
from uqbench.reporting.decisions import Decision
from uqbench.results.choice import ChoiceRecord, store_choice
from uqbench.selection.account import describe_choice
from uqbench.selection.choosing import failure_of_last_step, select
from uqbench.selection.options import ChooseOptions
from uqbench.selection.portfolio import Portfolio, with_all_rows

if TYPE_CHECKING:
    from uqbench.reporting.render.folder import Report


@dataclass(frozen=True)
class Chosen:
    record: ChoiceRecord
    ranking: Decision  # of the candidates, by the goal
    final: Completed  # the chosen model's run
    report: "Report"
    failures: list[str]


def choose_and_store(plan: Plan, options: ChooseOptions, listener: Listener) -> Chosen:
    """Select the best model, store its run and the choice, and write the report."""
    from uqbench.reporting.render.folder import write_report  # matplotlib is slow to import

    with session(plan.requests[0].import_dirs):
        picked = None
        if _method_names(plan.requests) in (DEFAULT_PORTFOLIOS, [FOR_IMAGE_FEATURES]):
            picked = backbone_for(plan.requests[0], listener, options.members_deadline)
        if picked:
            plan = replace(plan, requests=list(map(picked.applied_to, plan.requests)))
        portfolio = portfolio_of(plan)
        if picked:
            encode_ahead(map(portfolio.bag, portfolio.members))
        with executor_for(portfolio.members, plan.launcher, listener) as executor:
            selection = select(portfolio, options, executor, listener)
            job, verdict = selection.job, selection.verdict
            listener.note(f"Storing {verdict.pick.label}.")
            final = run_jobs([job], executor, listener)
        (outcome,) = final.outcomes
        if outcome.record is None:
            raise failure_of_last_step(outcome)
        reason = picked.reason if picked else None
        record = describe_choice(selection, job.store.load(job.key), reason)
        store_choice(job.store, job.store.folder(job.key), record)
        report = write_report(job.store, margins=job.settings.margins, is_for_choice=True)
    ranking = Decision(verdict.board, options.goal)
    warnings = list(map(str, picked.warnings)) if picked else []
    return Chosen(record, ranking, final, report, [*warnings, *verdict.failures])


def portfolio_of(plan: Plan) -> Portfolio:
    """Build a job for each member: the methods that the plan names, or those of its blend."""
    requests = _for_these_inputs(plan.requests)
    method, classes = requests[0].config["method"], requests[0].objects.classes
    if isinstance(method.get("members"), dict):
        blend = build(Blend, method | {"members": {}}, "method", classes)
        requests = [member for request in requests for member in _members_of(request)]
    else:
        blend = build(Blend, default_blend_config(method.get("error_score")), "method")
    text = _choose_command(plan)
    members = [job_of(request) for request in requests]
    members = [replace(job, command=replace(job.command, text=text)) for job in distinct(members)]
    if method["name"] == FOR_IMAGE_FEATURES:
        members = list(map(_in_this_process, members))
    return Portfolio(_on_cpu_unless_any_needs_gpu(members), blend)


def default_portfolio(request: Request) -> str:
    """Return the name of the portfolio for the request's data and backbone."""
    experiment = with_all_rows(job_of(request)).experiment
    if has_image_stem(experiment.backbone) and not has_target(request.config):
        return FOR_IMAGE_FEATURES
    has_vectors = experiment.backbone.has_stem or experiment.data().modality in ("vector", "text")
    return FOR_VECTORS if has_vectors else FOR_OTHER_INPUTS


def _for_these_inputs(requests: list[Request]) -> list[Request]:
    """Of the default portfolios, keep the one for the data. Any other requests all stay."""
    if _method_names(requests) != DEFAULT_PORTFOLIOS:
        return requests
    wanted = default_portfolio(requests[0])
    return [request for request in requests if _method_names([request]) == [wanted]]


def _method_names(requests: list[Request]) -> list[str]:
    return list(dict.fromkeys(request.config["method"]["name"] for request in requests))


def _members_of(request: Request) -> list[Request]:
    """Return a request for each member of a blend, as a method by itself."""
    blend = request.config["method"]
    optional = replace(request, is_optional=True)
    shared = {"error_score": blend["error_score"]}
    return [
        optional.with_values({"method": shared | member | {"name": name}})
        for name, member in blend["members"].items()
    ]


def _in_this_process(job: Job) -> Job:
    """Spare linear heads the workers. They share most of their work, and use all cores as it is."""
    if job.settings.workers != "auto":
        return job
    return replace(job, settings=replace(job.settings, workers=1))


def _on_cpu_unless_any_needs_gpu(jobs: list[Job]) -> list[Job]:
    """Keep members that have no use for a GPU off it, so that each core can take one."""
    if any(job.settings.device != "auto" or job.experiment.gains_from_a_gpu for job in jobs):
        return jobs
    return [replace(job, settings=replace(job.settings, device="cpu")) for job in jobs]


def _choose_command(plan: Plan) -> str:
    """Return the `choose` command whose sweep gives all requests of the plan."""
    values: dict[str, dict[str, None]] = {}  # the distinct ones of each key, in order
    for request in plan.requests:
        for override in request.overrides:
            key, _, value = override.partition("=")
            values.setdefault(key, {})[value] = None
    overrides = [f"{key}={','.join(swept)}".removesuffix("=") for key, swept in values.items()]
    program, *flags = plan.requests[0].program
    return shlex.join([program, "choose", *flags, *overrides])
