"""The output folder. A run is written to a staging folder, and renamed once it is complete."""

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from uqbench.core.options import Config
from uqbench.results import table
from uqbench.results.configured_run import ConfiguredRun
from uqbench.results.derived import (
    REPORT,
    TABLE,
    Checksums,
    foreign_file_error,
    require_own,
    write_locked,
)
from uqbench.results.folder import RunFolder
from uqbench.results.record import Failed, RunKey
from uqbench.results.result import Result
from uqbench.results.survey import DAMAGE
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name
from uqbench.system.fingerprint import digest
from uqbench.system.terminal import warn


@dataclass(frozen=True)
class Store:
    """An output folder, with its runs, its cache, its table and its choice."""

    root: Path

    @property
    def cache_dir(self) -> Path:
        return self.root / "cache"

    @property
    def chosen(self) -> RunFolder:
        return RunFolder(self.root / "chosen")

    def trials_file(self, key: RunKey, study: str) -> Path:
        name = f"{safe_name(key.method)}-{study[:12]}.json"
        return self.root / "tuning" / safe_name(key.dataset) / name

    def require_writable(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()
        except OSError as error:
            raise UserError(
                f"Cannot write to the output folder {self.root} ({error.strerror}). "
                "Choose another with output_dir=PATH."
            ) from error
        self._require_folders(".locks", ".partial", "cache", "replaced", "runs")
        require_own(self.root, [TABLE])

    def require_own_report(self) -> None:
        """Refuse to go on if writing the report would replace files that are not ours."""
        self._require_folders("report", "report/figures")
        require_own(self.root, REPORT)

    def require_own_choice(self) -> None:
        """Refuse to go on if storing a choice would replace files that are not ours."""
        self._require_folders("chosen", "tuning")
        path = self.chosen.path
        is_ours = (path / "choice.json").is_file() or self.chosen.finished_record()
        if not is_ours and any(path.glob("*")):
            raise foreign_file_error(path)

    def _require_folders(self, *names: str) -> None:
        for path in (self.root / name for name in names):
            if path.is_file():
                raise foreign_file_error(path)

    def folder(self, key: RunKey) -> RunFolder:
        return RunFolder(self.root / "runs" / key.path)

    def folders(self) -> list[RunFolder]:
        """Return every run's folder, finished or not."""
        return [RunFolder(self.root / path) for path in self._run_paths()]

    def replaced(self, key: RunKey) -> list[RunFolder]:
        """Return the runs that gave way to a later one with this key, from the latest back."""
        place = self.root / "replaced" / key.path
        return [RunFolder(path) for path in sorted(place.parent.glob(f"{place.name}-*"))[::-1]]

    def lock(self, name: object) -> FileLock:
        """Return the lock of a run or a file, which the system releases if its holder dies."""
        (self.root / ".locks").mkdir(exist_ok=True)
        return FileLock(self.root / ".locks" / digest(name))

    @contextmanager
    def staging(self, key: RunKey | str) -> Iterator[RunFolder]:
        """Give an empty folder, which is removed unless it is published. Hold `lock(key)`."""
        path = self.root / ".partial" / digest(key)
        shutil.rmtree(path, ignore_errors=True)  # what a killed process left
        path.mkdir(parents=True)
        try:
            yield RunFolder(path)
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def save(self, result: Result, draw: Callable[[RunFolder], None] | None = None) -> RunFolder:
        """Store a run in its place, with any figures that `draw` adds. Hold `lock(key)`."""
        key = result.record.key
        with self.staging(key) as staged:
            staged.write(result)
            if draw:
                draw(staged)
            return self.publish(key, staged)

    def save_failure(
        self, record: Failed, config: Config, traceback: str, aside: bool
    ) -> RunFolder:
        """Store a failed run in its place, or if `aside` under replaced/. Hold `lock(key)`."""
        with self.staging(record.key) as staged:
            staged.write_config(config)
            staged.traceback_file.write_text(traceback, encoding="utf-8")
            staged.write_record(record)
            if aside:
                return self.set_aside(record.key, staged)
            return self.publish(record.key, staged)

    def load(self, key: RunKey) -> Result:
        return self.folder(key).load()

    def publish(self, key: RunKey, staged: RunFolder) -> RunFolder:
        """Move a complete run into its place. What was there is kept under replaced/."""
        folder = self.folder(key)
        folder.path.parent.mkdir(parents=True, exist_ok=True)
        if folder.path.exists():
            self.set_aside(key, folder)
        staged.path.rename(folder.path)
        self.refresh_table([key], with_labels=False)
        return folder

    def set_aside(self, key: RunKey | str, folder: RunFolder) -> RunFolder:
        """Move a folder under replaced/, with the time in its name."""
        place = key if isinstance(key, str) else key.path
        target = self.root / "replaced" / f"{place}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
        target.parent.mkdir(parents=True, exist_ok=True)
        return RunFolder(folder.path.rename(target))

    def refresh_table(self, changed: Iterable[RunKey] = (), with_labels: bool = True) -> None:
        """Bring results.csv in line with runs/, reading only the changed and unlisted runs.

        Labels and swept options depend on all runs of a data set. So they are left for the end of
        a command, which reads the data sets that have a row without a label, or have lost one.
        """
        file = self.root / TABLE
        stale = {f"runs/{key.path.as_posix()}" for key in changed}
        try:
            with self.lock(TABLE):
                require_own(self.root, [TABLE])
                checksums = Checksums(self.root, TABLE)
                checksums.back_up_if_edited(file)
                listed = []
                with suppress(UserError, OSError, ValueError):
                    if checksums.match(file):  # any other is built again from the runs
                        listed = table.read_rows(file, required=["path"])
                checksums.set([])  # if the writing fails, its rows are out of date
                known = {row["path"]: row for row in listed if row["path"] not in stale}
                found = (known.get(path) or self._row(path) for path in self._run_paths())
                rows = {str(row["path"]): row for row in found if row}
                if with_labels:
                    outdated = {row["dataset"] for row in listed if row["path"] not in rows}
                    outdated |= {str(row["dataset"]) for row in rows.values() if "label" not in row}
                    paths = [path for path, row in rows.items() if row["dataset"] in outdated]
                    rows |= self._labelled_rows(paths)
                write_locked(file, table.as_csv(list(rows.values())))
                checksums.set([file])
        except UserError as error:  # somebody else's results.csv appeared while the run trained
            warn(f"{error} The runs are stored.")
        except OSError as error:
            warn(
                f"{file} could not be updated ({error.strerror}). The runs are stored. If another "
                "program has it open, close that and run the command again."
            )

    def _row(self, path: str) -> table.Row | None:
        """Return a run's row, or None for a damaged run or a copy, which the report names."""
        record = RunFolder(self.root / path).finished_record()
        if record is None:
            return None
        expected_path = self.folder(record.key).path
        is_copy = expected_path != self.root / path and expected_path.is_dir()
        return None if is_copy else table.results_row(record, path)

    def _labelled_rows(self, paths: Iterable[str]) -> dict[str, table.Row]:
        """Return the whole rows of these runs, by path."""
        runs = {}
        for path in paths:
            folder = RunFolder(self.root / path)
            if record := folder.finished_record():
                runs[path] = ConfiguredRun(folder, record)
        try:
            cells = table.distinguishing_cells(list(runs.values()))
        except DAMAGE:  # of a config.yaml, which the report names
            return {}
        return {
            path: table.results_row(run.record, path) | further
            for (path, run), further in zip(runs.items(), cells, strict=True)
        }

    def _run_paths(self) -> list[str]:
        """List the runs relative to the root, as texts, since `Path.glob` is slow on thousands."""
        paths = glob.glob("runs/*/*/*/*/", root_dir=self.root)  # noqa: PTH207
        return sorted(path[:-1].replace(os.sep, "/") for path in paths)
