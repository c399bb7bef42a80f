"""Refuse, before any training, options that a plan ignores and files that are in its way."""

from pathlib import Path

from uqbench.config.mistakes import no_effect
from uqbench.pipeline.plan import Plan
from uqbench.results.store import Store


def require_usable(plan: Plan, chooses: bool = False) -> None:
    configs = [request.config for request in plan.requests]
    if plan.names_launcher and plan.launcher is None:
        raise no_effect("hydra/launcher", "only a sweep (-m) is launched")
    if chooses:
        given = {key for request in plan.requests for key in request.keys}
        if "report" in given and not all(own["report"] for own in configs):
            raise no_effect("report=false", "choose always writes its report")
        if "tune.metric" in given and not any(own["tune"]["trials"] for own in configs):
            raise no_effect("tune.metric", "tune.trials is 0")
    for folder in {str(own.get("output_dir")) for own in configs if chooses or own.get("report")}:
        store = Store(Path(folder).expanduser())
        store.require_own_report()
        if chooses:
            store.require_own_choice()
