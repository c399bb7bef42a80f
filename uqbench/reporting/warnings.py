"""The warnings of many runs, with each said once for all the runs that have it."""

from collections.abc import Iterable
from typing import NamedTuple

from uqbench.reporting.text_table import TextTable
from uqbench.results.notices import stored_notices
from uqbench.results.record import Finished
from uqbench.system.wording import in_words, mask_numbers, numbers_in


class RunWarning(NamedTuple):
    label: str
    seed: int
    message: str


class MergedWarning(NamedTuple):
    """One warning of several runs, whose messages may differ in their figures."""

    runs: list[RunWarning]

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(run.label for run in self.runs))

    @property
    def varies(self) -> bool:
        """Whether the runs' messages differ."""
        return len({run.message for run in self.runs}) > 1

    @property
    def text(self) -> str:
        """The first run's message, which says whose it is if the others differ."""
        label, seed, message = self.runs[0]
        if self.varies:
            return f"{message} (The figures are those of {label} at seed {seed}.)"
        return message

    @property
    def table(self) -> TextTable:
        """The figures in each run's message."""
        rows = [[run.label, str(run.seed), ", ".join(numbers_in(run.message))] for run in self.runs]
        return TextTable(["Method", "Seed", "The warning's figures"], rows, [])

    def __str__(self) -> str:
        return f"{in_words(self.labels, most=12)}: {self.text}"


def merged_warnings(runs: Iterable[tuple[str, Finished]]) -> list[MergedWarning]:
    """Merge the warnings of runs, each of which comes with the label to name it by.

    Warnings are merged if they have the same code and name the same things, such as a column.
    Formats 1 and 2 stored no codes, so their warnings go by their words alone.
    """
    merged: dict[tuple[str, str], MergedWarning] = {}
    for label, record in runs:
        for notice in stored_notices(record):
            message = str(notice)
            warning = merged.setdefault((notice.code, mask_numbers(message)), MergedWarning([]))
            warning.runs.append(RunWarning(label, record.seed, message))
    return list(merged.values())
