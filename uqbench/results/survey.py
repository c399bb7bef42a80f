"""Read many stored runs. One that failed or is damaged is named, and the others are still read."""

import csv
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import yaml

from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, Finished
from uqbench.system.errors import UserError, cause

T = TypeVar("T")

# The exceptions that reading a damaged file of a run may raise.
DAMAGE = (
    UserError,
    OSError,
    # From the parsers of text, of zip archives, and of an array's header.
    ValueError,
    csv.Error,
    yaml.YAMLError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,  # an archive whose flags claim encryption, or an unknown compression
    SyntaxError,
    tokenize.TokenError,
    # From a file that parses, but lacks a part or has another shape.
    LookupError,
    TypeError,
    AttributeError,
)


@dataclass
class Survey(Generic[T]):
    """What was read from each finished run, and the runs that gave nothing."""

    runs: list[T] = field(default_factory=list)
    failed: dict[RunFolder, Failed] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)  # a message for each

    @property
    def problems(self) -> list[str]:
        """A message for each run that failed or is damaged."""
        failures = [f"{run.description} failed: {run.error}" for run in self.failed.values()]
        return failures + self.damaged


def survey(folders: Iterable[RunFolder], read: Callable[[RunFolder, Finished], T]) -> Survey[T]:
    """Call `read` on each finished run, with its folder and its record."""
    result = Survey[T]()
    for folder in folders:
        try:
            record = folder.record()
            if isinstance(record, Failed):
                result.failed[folder] = record
            else:
                result.runs.append(read(folder, record))
        except DAMAGE as error:
            result.damaged.append(describe_damage(folder.path, error))
    return result


def describe_damage(path: Path, error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{path} is damaged ({cause(error)}). Delete it and run its command again."
