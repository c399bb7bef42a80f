"""From data to the best model: bag each member of a portfolio, blend them, and pick its scores."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml

from uqbench.config import CONF
from uqbench.metrics.flag import DOUBTS
from uqbench.pipeline.job import Job, job_of
from uqbench.pipeline.outcome import Listener, Outcome
from uqbench.pipeline.plan import Plan, Request
from uqbench.pipeline.session import session
from uqbench.pipeline.sweep import run_jobs, started
from uqbench.reporting.decisions import Decision, Goal
from uqbench.runtime.rules import UNFAMILIARITY
from uqbench.selection import choosing
from uqbench.selection.choosing import Chosen
from uqbench.selection.other_split import about_other_rows
from uqbench.selection.scores import best_scores
from uqbench.selection.tuning import expected_fits, tune
from uqbench.selection.verdict import Verdict
from uqbench.system.errors import UserError
from uqbench.system.wording import in_words

Config = dict[str, Any]
_COMPARED = {
    "evaluate": "val",
    "dataset.inner_fold": [0, 1],  # which keeps these runs apart from the last one
    "shift": False,
    "figures": False,
    "wandb.mode": "disabled",
}


def with_defaults(overrides: Sequence[str], has_own_methods: bool = False) -> list[str]:
    """The overrides of a sweep over the members that are named, or else over the portfolios."""
    if has_own_methods or any(word.startswith("method=") for word in overrides):
        return list(overrides)
    return [f"method={','.join(choosing.defaults()['portfolios'].values())}", *overrides]


def blend(plan: Plan, goal: Goal, listener: Listener, until: float | None = None) -> Chosen:
    """`until` is the time on the monotonic clock by which the members have to be fitted."""
    with session(plan.requests[0].import_dirs):
        settings, requests = _portfolio(plan)
        requests = _on_the_cpu_if_all_are(requests)
        if named_score := _score_of_all(requests):
            settings = settings | {"ood_score": named_score}
        with started(replace(plan, requests=requests), listener) as (jobs, executor):
            _require_blendable(jobs, goal, is_timed=until is not None)
            listener.expect(expected_fits(jobs) + len(jobs) + 2)
            tuned, ended = tune([_for_tuning(job) for job in jobs], executor, listener)
            members = [job for place, job in enumerate(tuned) if place not in ended]
            bags = [_bagged(job, settings) for job in members]
            for message in _pooled(jobs[0]).data().notes:
                listener.note(message)

            listener.note("Fitting each member on folds of the rows.")
            order = 1 if until else -1  # the cheapest first, or else the longest
            compared = [bag.having(_COMPARED) for bag in bags][::order]
            outcomes = run_jobs(compared, executor, listener, until=until).outcomes[::order]
            every = [*ended.values(), *outcomes]
            failures = [choosing.failure(each) for each in every if each.status == "failed"]
            done = [(bag, each) for bag, each in zip(bags, outcomes, strict=True) if each.record]
            for each in (each for each in every if each.status == "left out"):
                listener.note(f"Left out: {each.error}")
            if not done:
                raise UserError(f"No member could be fitted. {[*failures, every[0].error][0]}")
            if len(done) > 1:
                whole = _blended([bag for bag, _ in done], settings)
                (outcome,) = run_jobs([whole.having(_COMPARED)], executor, listener).outcomes
                done.append((whole, _required(outcome)))

            board = choosing.board_of([outcome for _, outcome in done], jobs[0].margins)
            late = [each.key.method for each in outcomes if each.status == "out of time"]
            verdict = Verdict(board, compared[0].data().task, failures, late)
            job = next(job for job, each in done if each.key == verdict.pick.first.record.key)
            scores = best_scores(job, verdict, named_score)
            listener.note(f"Storing {verdict.pick.label}.")
            final = run_jobs([job.having(scores.options)], executor, listener)
            _required(final.outcomes[0])
            tuned_values = {
                name.replace("method.", f"method.members.{member.method.name}."): value
                for member in members
                for name, value in (member.tune.chosen or {}).items()
            }
            reasons = verdict.reasons(scores.reasons, final.outcomes[0])
            others = _about_other_rows(job, bags, final.outcomes[0])
            return choosing.concluded(
                Decision(board, goal), final, failures, reasons, verdict, tuned_values, others
            )


def _about_other_rows(job: Job, bags: Sequence[Job], final: Outcome) -> list[str]:
    """A blend's main member stands for it, since a new blend would weigh the members anew."""
    assert final.record
    if not (weights := final.record.fitted.get("weights")):
        return about_other_rows(job, "it")
    main = max(bags, key=lambda bag: weights.get(bag.method.name, 0))
    return about_other_rows(main, f"its main member, {main.method.name},")


def _portfolio(plan: Plan) -> tuple[Config, list[Request]]:
    """The blend's own options, and a request for each member as a method by itself."""
    defaults, first = choosing.defaults()["portfolios"], plan.requests[0]
    program, *flags = shlex.split(first.command)[: -len(first.overrides) or None]
    command = shlex.join([program, "choose", *flags, *_given(plan)])
    requests = [replace(request, command=command) for request in plan.requests]
    by_name = {request.config["method"]["name"]: request for request in requests}
    if list(by_name) == list(defaults.values()):
        job = _pooled(job_of(first))
        has_vectors = job.backbone.has_stem or job.data().modality in ("vector", "text")
        name = defaults["vectors" if has_vectors else "other"]
        requests = [each for each in requests if each.config["method"]["name"] == name]
    settings = requests[0].config["method"]
    if not isinstance(settings.get("members"), dict):
        usual = yaml.safe_load((CONF / "method" / f"{defaults['vectors']}.yaml").read_text("utf-8"))
        del usual["defaults"]
        return usual | {"error_score": settings.get("error_score"), "widest": {}}, requests
    shared = {"error_score": settings["error_score"]}
    return settings, [
        replace(request, is_optional=True).having({"method": shared | member | {"name": name}})
        for request in requests
        for name, member in request.config["method"]["members"].items()
    ]


def _on_the_cpu_if_all_are(requests: list[Request]) -> list[Request]:
    """Keep members that have no use for a GPU off it, so that each core can take one."""
    jobs = [job_of(request) for request in requests]
    if any(job.device != "auto" or job.gains_from_a_gpu for job in jobs):
        return requests
    return [request.having({"device": "cpu"}) for request in requests]


def _score_of_all(requests: Sequence[Request]) -> str | None:
    """Return the name of the score that the command gives to every member, if there is one."""
    names = {(request.config.get("score") or {}).get("name") for request in requests}
    return names.pop() if len(names) == 1 else None


def _given(plan: Plan) -> list[str]:
    """The overrides that the plan's jobs came from."""
    values: dict[str, dict[str, None]] = {}
    for word in (word for request in plan.requests for word in request.overrides):
        key, _, value = word.partition("=")
        values.setdefault(key, {})[value] = None
    return [f"{key}={','.join(each)}".removesuffix("=") for key, each in values.items()]


def _require_blendable(jobs: Sequence[Job], goal: Goal, is_timed: bool) -> None:
    choosing.require_one_decision(jobs, goal, _pooled(jobs[0]))
    differing = [
        group
        for group in ("backbone", "trainer")
        if any(getattr(job, group) != getattr(jobs[0], group) for job in jobs)
    ]
    if differing or len({job.title for job in jobs}) < len(jobs):
        what = in_words(differing) if differing else "setting of each method"
        raise UserError(f"A blend takes one {what}. To choose among several, add --single.")
    if is_timed and jobs[0].tune.trials:
        raise UserError("--time cannot bound the tuning. Leave out either it or tune.trials.")


def _for_tuning(job: Job) -> Job:
    """Return the job with the test rows of the final model, and with a val split for the trials."""
    if not job.tune.is_due:
        return job
    return _pooled(job, keeps_val=True).having({"evaluate": job.evaluate})


def _pooled(job: Job, keeps_val: bool = False) -> Job:
    """With no rows held out, but those that the command or a guarantee asks for."""
    dataset = job.request.config["dataset"]
    shares = [] if job.dataset.is_public or job.shift else ["test"]
    # A stem that has learned from the training rows makes them unlike new ones. And data that bring
    # their own val may have collected it, like their test set, apart from the training rows.
    if "val" in dataset and not job.backbone.fits_stem:
        shares += ["val"] if job.metrics.max_error else ["val", "cal"]
    # Without val, cal would take other rows, and the trials have seen those.
    has_cal = dataset.get("cal") and ("cal" not in shares or "dataset.cal" in job.request.keys)
    if "val" in shares and (keeps_val or (job.tune.trials and has_cal)):
        shares.remove("val")
    offered = [f"dataset.{name}" for name in shares if name in dataset]
    nothing_tested = {"evaluate": "val"}  # a plain method would be refused
    return job.having({key: 0 for key in offered if key not in job.request.keys} | nothing_tested)


def _bagged(job: Job, settings: Config) -> Job:
    # The split may change here, since only rows that the trials have seen are pooled.
    pooled = _pooled(job.having({"tune.split": None}))
    config = pooled.request.config | {"evaluate": "test", "tune": {}}
    base, declared = config["method"], job.declared
    if parts := {part.group: config.pop(part.group) for part in job.parts}:
        composition = f"{type(job.composed).__module__}.{type(job.composed).__name__}"
        base = {"_target_": composition, "base": base, "score": None, "calibrator": None} | parts
        base |= {"name": job.title, **declared._asdict()}
    bag = yaml.safe_load((CONF / "method" / "bag.yaml").read_text("utf-8"))
    config["method"] = {
        "_target_": bag["_target_"],
        "name": job.title,
        **declared._asdict(),
        "base": base,
        "folds": settings["folds"],
        "refit": job.method.name in settings["refit"],
        "widest": settings["widest"].get(job.method.name),
    }
    return job_of(replace(job.request, config=config))


def _blended(bags: Sequence[Job], settings: Config) -> Job:
    members = {bag.method.name: bag.request.config["method"]["base"] for bag in bags}
    # A score or a calibrator lengthens a member's name, so the bags say what applies to whom.
    configs = {bag.method.name: bag.request.config["method"] for bag in bags}
    refit = [name for name, config in configs.items() if config["refit"]]
    widest = {name: config["widest"] for name, config in configs.items() if config["widest"]}
    scores = [bag.declared.ood_score for bag in bags]
    if settings["ood_score"] not in (*scores, *DOUBTS):  # its member may have been left out
        settings = settings | {"ood_score": UNFAMILIARITY}
    with_trainer = max(bags, key=lambda bag: bag.method.trains_network)  # which tuning may have set
    blend = settings | {"members": members, "refit": refit, "widest": widest}
    return with_trainer.having({"method": blend})


def _required(outcome: Outcome) -> Outcome:
    if not outcome.record:
        raise UserError(f"The members are fitted, but {outcome.key.method} failed: {outcome.error}")
    return outcome
