"""What `uqbench.run` and `uqbench.choose` return. The names without an underscore are public."""

from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from uqbench.api.choosing import Chosen
from uqbench.pipeline.job import Job
from uqbench.pipeline.sweep import Completed
from uqbench.reporting.render.tables import as_html_tables, as_markdown, as_values
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.results.store import Store
from uqbench.results.table import header_of, row_of
from uqbench.serve.loading import load_own_run
from uqbench.serve.model import Model
from uqbench.system.errors import UserError


class Run:
    """A finished run."""

    def __init__(self, job: Job, record: Finished) -> None:
        self._options, self._import_dirs = (
            (job.experiment.composed, job.experiment.backbone),
            job.command.import_dirs,
        )
        self._store, self._record = Store(job.store.root.resolve()), record

    @property
    def path(self) -> Path:
        """Its folder, which is under replaced/ once a later run has taken its place."""
        key, ours = self._record.key, (self._record.finished_at, self._record.fingerprints)
        for folder in (self._store.folder(key), *self._store.replaced(key)):
            found = folder.finished_record()
            if found and (found.finished_at, found.fingerprints) == ours:
                return folder.path
        raise UserError(f"The folder of {key} is no longer in {self._store.root}. Run it again.")

    def load(self, *overrides: str, device: str = "cpu") -> Model:
        """Its model, with the very classes that fitted it, so no trust is asked for."""
        return load_own_run(
            RunFolder(self.path), *self._options, overrides, device, self._import_dirs
        )

    def __repr__(self) -> str:
        return f"<Run: {self._record.key}>"


class Results:
    """The runs of one call, as they were when it returned."""

    runs: list[Run]
    table: pd.DataFrame  # a row for each of `runs`, with the columns of results.csv
    failed: list[str]  # each job that failed, with its error

    def __init__(self, completed: Completed) -> None:
        self.runs, self.failed, self._boards, rows = [], [], completed.boards, []
        for job, outcome in zip(completed.jobs, completed.outcomes, strict=True):
            if outcome.status == "failed":
                self.failed.append(f"{outcome.key} failed: {outcome.error}")
            elif outcome.record:
                self.runs.append(Run(job, outcome.record))
                rows.append(row_of(outcome.record, f"runs/{outcome.key.path.as_posix()}"))
        self.table = pd.DataFrame(rows, columns=header_of(rows))

    def leaderboard(self) -> pd.DataFrame:
        """A row for each configuration over its seeds, with the columns of leaderboard.csv."""
        header, rows = as_values(self._boards)
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return "\n".join([as_markdown(self._boards), *self.failed]).rstrip()

    def _repr_html_(self) -> str:
        failures = (f"<p>{escape(failure)}</p>" for failure in self.failed)
        return "\n".join([as_html_tables(self._boards), *failures])


class Choice:
    """The model that `choose` built or picked, and why."""

    method: str
    members: dict[str, float]  # the weight of each
    reasons: list[str]  # in plain sentences
    tuned: dict[str, Any]  # the values that tuning chose, by dotted name
    run: Run  # the one that was scored on the test split
    path: Path  # OUTPUT_DIR/chosen, a copy of that run's folder

    def __init__(self, chosen: Chosen) -> None:
        record, self._board = chosen.record, chosen.ranking.board
        self.method, self.reasons, self.tuned = record.method, record.reasons, record.tuned
        self.members = {member.name: member.weight for member in record.members}
        (self.run,), (job,) = Results(chosen.final).runs, chosen.final.jobs
        self.path = job.store.chosen.path.resolve()

    def load(self, *overrides: str, device: str = "cpu") -> Model:
        return self.run.load(*overrides, device=device)

    def leaderboard(self) -> pd.DataFrame:
        """The candidates on validation examples, with the columns of leaderboard.csv."""
        header, rows = as_values([self._board])
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return "\n".join(self.reasons)
