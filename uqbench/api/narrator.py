"""What the user is told while jobs run, in a terminal or a notebook."""

from uqbench.pipeline.outcome import Outcome
from uqbench.results.record import Finished
from uqbench.system.terminal import say, warn


class Narrator:
    def __init__(self, announces_jobs: bool) -> None:
        self._announces_jobs, self._said = announces_jobs, set[str]()

    def note(self, message: str) -> None:
        """Once, since the jobs of a sweep mostly read the same data."""
        if message not in self._said:
            self._said.add(message)
            say(message)

    def job_ended(self, outcome: Outcome, number: int, total: int) -> None:
        if not self._announces_jobs:
            return
        label = f"[{number}/{total}] {outcome.key}"
        if outcome.record is None:
            say(
                f"{label}: {outcome.status}. {outcome.error}",
                "red" if outcome.status == "failed" else None,
            )
        elif outcome.status == "skipped":
            say(f"{label}: skipped, finished already")
        else:
            say(f"{label}: {one_line(outcome.record)}")
            for message in outcome.record.warnings:
                warn(message)


def one_line(record: Finished) -> str:
    metrics = record.metrics
    names = [n for n in metrics if n in ("accuracy", "nll", "ece") or n.startswith("auroc_")]
    return ", ".join(f"{name} {metrics[name]:.4f}" for name in names)
