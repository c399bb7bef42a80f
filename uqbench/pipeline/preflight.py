"""Refuse, before any training, a plan whose last steps would meet someone else's files."""

from pathlib import Path

from uqbench.pipeline.plan import Plan
from uqbench.results.store import Store


def require_room(plan: Plan, chooses: bool = False) -> None:
    configs = [request.config for request in plan.requests]
    for folder in {str(own.get("output_dir")) for own in configs if chooses or own.get("report")}:
        store = Store(Path(folder).expanduser())
        store.require_own_report()
        if chooses:
            store.require_own_choice()
