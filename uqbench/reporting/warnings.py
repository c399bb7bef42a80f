"""The warnings of many runs, with those that differ only in their figures merged."""

from collections.abc import Iterable
from typing import NamedTuple

from uqbench.reporting.groups import TextTable
from uqbench.results.record import Finished
from uqbench.system.wording import figures_in, in_words, without_figures


class Merged(NamedTuple):
    runs: list[tuple[str, Finished, str]]  # each with its label and its own message

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for label, _, _ in self.runs))

    @property
    def varies(self) -> bool:
        return len({message for _, _, message in self.runs}) > 1

    @property
    def text(self) -> str:
        label, record, message = self.runs[0]
        return message + f" (The figures are those of {label} at seed {record.seed}.)" * self.varies

    @property
    def table(self) -> TextTable:
        rows = [[label, str(r.seed), ", ".join(figures_in(text))] for label, r, text in self.runs]
        return TextTable(["Method", "Seed", "The warning's figures"], rows, [])

    def __str__(self) -> str:
        return f"{in_words(self.labels, most=12)}: {self.text}"


def merged_warnings(runs: Iterable[tuple[str, Finished]]) -> list[Merged]:
    """Of runs with the labels to name them by."""
    alike: dict[str, Merged] = {}
    for label, record in runs:
        for message in record.warnings:
            alike.setdefault(without_figures(message), Merged([])).runs.append(
                (label, record, message)
            )
    return list(alike.values())
