"""The runs on one side of a comparison, from an output folder or from its results.csv alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.config.overrides import model_overrides
from uqbench.core.roles import Role
from uqbench.metrics.custom import is_column_of
from uqbench.reporting.entries import group_by
from uqbench.reporting.metrics import CUSTOM, Metric
from uqbench.results import table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.results.store import Store
from uqbench.results.survey import survey
from uqbench.system.errors import UserError
from uqbench.system.wording import distinguishing_words

_IDENTITY = ("dataset", "backbone", "method", "config_id", "evaluate")
_REQUIRED = (
    "dataset", "backbone", "method", "config_id", "seed", "ood_score", "evaluate",
    "data_fingerprint",
)  # fmt: skip


@dataclass(frozen=True)
class RunRow:
    """A run's row of results.csv, with what only its folder knows."""

    cells: Mapping[str, table.Value]
    set_fingerprints: Mapping[str, str] = field(default_factory=dict)  # of OOD and shifted sets
    bins: int | None = None

    def text(self, column: str) -> str:
        return str(self.cells.get(column, ""))

    def custom_metric(self, column: str) -> Metric | None:
        """Return the user's own metric that has this column, if any has."""
        for word in self.text(table.CUSTOM_METRICS).split():
            name, _, better = word.partition(":")
            if is_column_of(name, column):
                return Metric(name, name, "", CUSTOM, better == "higher", has_unit=True)
        return None


@dataclass(frozen=True, eq=False)
class Configuration:
    """The runs of one configuration."""

    rows: dict[int, RunRow]  # by seed
    overrides: list[str]  # those that can change the fitted model
    label: str = ""

    @property
    def first(self) -> RunRow:
        return self.rows[min(self.rows)]

    @property
    def dataset(self) -> str:
        return self.first.text("dataset")

    @property
    def title(self) -> str:
        """Its method with its score and calibrator, such as ddu+knn."""
        method, parts = self.first.text("method"), self.first.text("parts")
        return f"{method}+{parts}" if parts else method

    @property
    def name(self) -> tuple[str, str]:
        return self.dataset, self.title

    @property
    def identity(self) -> tuple[str, ...]:
        """What two configurations share if they have the same options."""
        return tuple(self.first.text(column) for column in _IDENTITY)

    @property
    def request(self) -> tuple[str, ...]:
        """What the command asked for, which stays the same when defaults change."""
        return *self.name, *self.overrides

    def values(self, column: str) -> np.ndarray | None:
        """Return a column's value at each seed, or None if a seed lacks it."""
        cells = [row.cells.get(column) for row in self.rows.values()]
        if None in cells:
            return None
        try:
            return np.array(cells, dtype=float)
        except ValueError as error:
            raise UserError(
                f"The {column} of {self.label} is not a number. Copy results.csv again."
            ) from error

    def saw_same_data(self, other: "Configuration") -> bool:
        """Tell whether all runs of both agree on the evaluated split, and on the further sets."""
        seen: dict[str, str] = {}
        for row in (*self.rows.values(), *other.rows.values()):
            fingerprints = {"evaluated": row.text("data_fingerprint"), **row.set_fingerprints}
            for split, fingerprint in fingerprints.items():
                if seen.setdefault(split, fingerprint) != fingerprint:
                    return False
        return True


class Side(NamedTuple):
    """The baseline or the candidate of a comparison."""

    configurations: list[Configuration]
    problems: list[str]  # a sentence on each run that failed or is damaged


def read_side(path: Path) -> Side:
    """Read an output folder, or a results.csv, or a folder that has only that file."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name an output folder or its results.csv.")
    problems = []
    if (path / "runs").is_dir():
        stored = survey(Store(path).folders(), _read_run)
        rows, problems = stored.runs, stored.problems
    else:
        rows = _read_table(path / "results.csv" if path.is_dir() else path)
    if not rows and not problems:
        raise UserError(f"There are no runs in {path}. Name an output folder or its results.csv.")
    return Side(list(_labelled(_configurations(rows))), problems)


def _read_run(folder: RunFolder, record: Finished) -> RunRow:
    splits = [*record.ood_splits, *Role.SHIFTED.among(record.splits)]
    set_fingerprints = {split: record.splits[split] for split in splits}
    return RunRow(
        table.results_row(record, ""), set_fingerprints, folder.config()["metrics"]["bins"]
    )


def _read_table(file: Path) -> list[RunRow]:
    if not file.is_file():
        return []
    rows = table.read_rows(file, _REQUIRED)
    if not all("accuracy" in row or "rmse" in row for row in rows):
        raise UserError(f"{file} has a row with no accuracy. Use a results.csv as it was written.")
    return [RunRow(row) for row in rows]


def _configurations(rows: Sequence[RunRow]) -> Iterator[Configuration]:
    columns = (*_IDENTITY, "ood_score")
    for seeds in group_by(rows, lambda row: [row.text(column) for column in columns]):
        by_seed = {int(row.text("seed")): row for row in seeds}
        yield Configuration(by_seed, model_overrides(by_seed[min(by_seed)].text("overrides")))


def _labelled(configurations: Iterable[Configuration]) -> Iterator[Configuration]:
    """Label each configuration by its title, and by what sets it apart from its namesakes."""
    for peers in group_by(configurations, lambda configuration: configuration.name):
        differences = distinguishing_words([peer.overrides for peer in peers])
        requests = [peer.request for peer in peers]
        for configuration, overrides in zip(peers, differences, strict=True):
            words = [configuration.title, *overrides]
            if requests.count(configuration.request) > 1:
                words.append(configuration.first.text("config_id"))
            yield replace(configuration, label=f"{' '.join(words)} on {configuration.dataset}")
