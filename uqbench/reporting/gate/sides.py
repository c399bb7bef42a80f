"""One side of a comparison: the rows of results.csv, from that file or from the runs themselves."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqbench.reporting.grouping import grouped
from uqbench.results import table
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.results.store import Store
from uqbench.results.survey import survey
from uqbench.system.errors import UserError
from uqbench.system.wording import own_words

_REQUIRED = (
    "dataset", "backbone", "method", "config_id", "seed", "ood_score", "evaluate",
    "data_fingerprint",
)  # fmt: skip
_IDENTITY = ("dataset", "backbone", "method", "config_id", "evaluate")
_SHAPING = (
    "method.", "score.", "calibrator.", "backbone", "dataset.", "trainer", "tune.", "experiment=",
)  # fmt: skip
ResultRow = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Configuration:
    rows: dict[int, ResultRow]  # by seed
    label: str = ""

    @property
    def first(self) -> ResultRow:
        return self.rows[min(self.rows)]

    @property
    def name(self) -> tuple[str, str]:
        """Its data set, and its title, such as ddu+knn."""
        title = "+".join(filter(None, [self.first["method"], self.first.get("parts")]))
        return self.first["dataset"], title

    @property
    def identity(self) -> tuple[str, ...]:
        return tuple(self.first[column] for column in _IDENTITY)

    @property
    def overrides(self) -> list[str]:
        """Those that can change the fitted model."""
        words = self.first.get("overrides", "").split()
        return sorted(word for word in words if word.lstrip("+~").startswith(_SHAPING))

    @property
    def request(self) -> tuple[str, ...]:
        """What was asked for, which stays the same when defaults change."""
        return *self.name, *self.overrides

    @property
    def bins(self) -> int | None:
        return self.first.get("bins")

    def values(self, column: str) -> np.ndarray | None:
        cells = [row.get(column) for row in self.rows.values()]
        try:
            return None if None in cells else np.array(cells, dtype=float)
        except ValueError as error:
            raise UserError(
                f"The {column} of {self.label} is not a number. Copy results.csv again."
            ) from error

    def saw_same_data(self, other: "Configuration") -> bool:
        """A table knows the evaluated split; a folder knows the OOD sets too."""
        seen: dict[str, str] = {}
        for row in (*self.rows.values(), *other.rows.values()):
            fingerprints = {"evaluated": row["data_fingerprint"], **row.get("ood", {})}
            if any(
                seen.setdefault(split, fingerprint) != fingerprint
                for split, fingerprint in fingerprints.items()
            ):
                return False
        return True


class Side(NamedTuple):
    configurations: list[Configuration]
    problems: list[str]  # runs that failed or are damaged


def read_side(path: Path) -> Side:
    if not path.exists():
        raise UserError(f"{path} does not exist. Name an output folder or its results.csv.")
    if (path / "runs").is_dir():
        found = survey(Store(path).folders(), _row)
        rows, problems = found.runs, found.problems
    else:
        file = path / "results.csv" if path.is_dir() else path
        rows, problems = table.read_rows(file, _REQUIRED) if file.is_file() else [], []
        if not all("accuracy" in row or "rmse" in row for row in rows):
            raise UserError(
                f"{file} has a row with no accuracy. Use a results.csv as it was written."
            )
    if not rows and not problems:
        raise UserError(f"There are no runs in {path}. Name an output folder or its results.csv.")
    configurations = [
        Configuration({int(row["seed"]): row for row in seeds})
        for seeds in grouped(rows, lambda row: [row[name] for name in (*_IDENTITY, "ood_score")])
    ]
    labelled = []
    for namesakes in grouped(configurations, lambda one: one.name):
        for one, options in zip(
            namesakes, own_words([n.overrides for n in namesakes]), strict=True
        ):
            words = [one.name[1], *options]
            if sum(other.request == one.request for other in namesakes) > 1:
                words.append(one.first["config_id"])
            labelled.append(replace(one, label=f"{' '.join(words)} on {one.first['dataset']}"))
    return Side(labelled, problems)


def _row(folder: RunFolder, record: Finished) -> ResultRow:
    ood = {name: record.splits[name] for name in record.ood_splits}
    return table.row_of(record, "") | {"ood": ood, "bins": folder.config()["metrics"]["bins"]}
