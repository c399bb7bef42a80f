"""Results that are kept in a committed CSV file, so that any machine can go on from them."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uqbench.results.table import csv_text
from uqbench.system.files import atomic_path


@dataclass(frozen=True)
class KeptRows:
    """A CSV file with these `columns`, whose rows are told apart and sorted by those in `key`."""

    file: Path
    columns: Sequence[str]
    key: Sequence[str]

    def read(self) -> list[dict[str, str]]:
        lines = self.file.read_text("utf-8").splitlines() if self.file.exists() else []
        return list(csv.DictReader(lines))

    def add(self, rows: Iterable[Mapping[str, object]]) -> None:
        """Keep these rows, each in place of any with the same key."""
        every_row: list[Mapping[str, object]] = [*self.read(), *rows]
        by_key = {tuple(str(row[name]) for name in self.key): row for row in every_row}
        cells = [[by_key[key].get(name, "") for name in self.columns] for key in sorted(by_key)]
        with atomic_path(self.file) as partial:
            partial.write_text(csv_text(self.columns, cells), "utf-8", newline="")
