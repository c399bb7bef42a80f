"""The warnings of many runs, with those that differ only in their figures merged."""

from collections.abc import Iterable
from typing import NamedTuple

from uqbench.results.record import Finished
from uqbench.system.wording import in_words, without_figures


class Merged(NamedTuple):
    message: str  # of the first run that has it
    labels: list[str]
    varies: bool  # whether the others give other figures

    @property
    def text(self) -> str:
        return self.message + " (The figures differ from run to run.)" * self.varies

    def __str__(self) -> str:
        return f"{in_words(self.labels, most=12)}: {self.text}"


def merged_warnings(runs: Iterable[tuple[str, Finished]]) -> list[Merged]:
    """Of runs with the labels to name them by."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for label, record in runs:
        for message in record.warnings:
            alike.setdefault(without_figures(message), []).append((label, message))
    return [
        Merged(pairs[0][1], list(dict(pairs)), len({message for _, message in pairs}) > 1)
        for pairs in alike.values()
    ]
