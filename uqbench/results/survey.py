"""Walk stored runs. One that failed or is damaged is named, and the others are still read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, Finished
from uqbench.system.errors import UserError, cause

T = TypeVar("T")


@dataclass
class Survey(Generic[T]):
    runs: list[T] = field(default_factory=list)
    failed: dict[RunFolder, Failed] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        failures = [f"{run.description} failed: {run.error}" for run in self.failed.values()]
        return failures + self.damaged


def survey(folders: Iterable[RunFolder], read: Callable[[RunFolder, Finished], T]) -> Survey[T]:
    found = Survey[T]()
    for folder in folders:
        try:
            record = folder.record()
            if isinstance(record, Failed):
                found.failed[folder] = record
            else:
                found.runs.append(read(folder, record))
        except Exception as error:  # a broken file can raise nearly anything
            found.damaged.append(damage(folder.path, error))
    return found


def damage(path: Path, error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{path} is damaged ({cause(error)}). Delete it and run its command again."
