"""What `uqbench.run` and `uqbench.choose` return. The names without an underscore are public."""

from html import escape
from pathlib import Path

import pandas as pd

from uqbench.api.choosing import Chosen
from uqbench.pipeline.job import Job
from uqbench.pipeline.sweep import Completed
from uqbench.reporting.render.tables import as_html_tables, as_markdown, as_values
from uqbench.results.configured_run import ConfiguredRun
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.results.store import Store
from uqbench.results.table import distinguishing_cells, results_header, results_row
from uqbench.serve.loading import load_own_run
from uqbench.serve.model import Model
from uqbench.system.errors import UserError


class Run:
    """A finished run, which is stored in the output folder."""

    def __init__(self, job: Job, record: Finished) -> None:
        self._method, self._backbone = job.experiment.composed, job.experiment.backbone
        self._import_dirs = job.command.import_dirs
        self._store = Store(job.store.root.resolve())
        self._record = record

    @property
    def path(self) -> Path:
        """The run's folder, which is under replaced/ once a later run has taken its place."""
        key = self._record.key
        identity = self._record.finished_at, self._record.fingerprints
        for folder in (self._store.folder(key), *self._store.replaced(key)):
            record = folder.finished_record()
            if record and (record.finished_at, record.fingerprints) == identity:
                return folder.path
        raise UserError(f"The folder of {key} is no longer in {self._store.root}. Run it again.")

    def load(self, *overrides: str, device: str = "cpu") -> Model:
        """Load the run's model, with the very classes that fitted it, so no trust is asked for.

        Args:
            overrides: Other thresholds, such as "metrics.alpha=0.05".
            device: Where the model predicts: "cpu", "auto", "cuda" or "mps".

        Example:
            results.runs[0].load().predict(new_rows)
        """
        folder = RunFolder(self.path)
        return load_own_run(
            folder, self._method, self._backbone, overrides, device, self._import_dirs
        )

    def __repr__(self) -> str:
        return f"<Run: {self._record.key}>"


class Results:
    """The runs of one call, as they were when it returned."""

    runs: list[Run]
    table: pd.DataFrame  # a row for each of `runs`, with the columns of results.csv
    failed: list[str]  # each job that failed, with its error

    def __init__(self, completed: Completed) -> None:
        self.runs = []
        self.failed = []
        self._boards = completed.boards
        finished = []
        for job, outcome in zip(completed.jobs, completed.outcomes, strict=True):
            if outcome.status == "failed":
                self.failed.append(f"{outcome.key} failed: {outcome.error}")
            elif outcome.record:
                self.runs.append(Run(job, outcome.record))
                finished.append(ConfiguredRun(job, outcome.record))
        rows = [
            results_row(run.record, f"runs/{run.record.key.path.as_posix()}") | cells
            for run, cells in zip(finished, distinguishing_cells(finished), strict=True)
        ]
        self.table = pd.DataFrame(rows, columns=results_header(rows))

    def leaderboard(self) -> pd.DataFrame:
        """Return a row for each configuration over its seeds, as leaderboard.csv has them.

        Example:
            results.leaderboard()[["label", "nll", "nll_standing"]]
        """
        header, rows = as_values(self._boards)
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return "\n".join([as_markdown(self._boards), *self.failed]).rstrip()

    def _repr_html_(self) -> str:
        failures = (f"<p>{escape(failure)}</p>" for failure in self.failed)
        return "\n".join([as_html_tables(self._boards), *failures])


class Choice:
    """The model that `choose` built, and why."""

    method: str
    members: dict[str, float]  # the weight of each
    reasons: list[str]  # in plain sentences
    tuned: dict[str, object]  # the values that tuning chose, by dotted name
    run: Run  # the chosen model's
    path: Path  # OUTPUT_DIR/chosen, a copy of that run's folder

    def __init__(self, chosen: Chosen) -> None:
        self.method = chosen.record.method
        self.members = {member.name: member.weight for member in chosen.record.members}
        self.reasons = chosen.record.reasons
        self.tuned = chosen.record.tuned
        (self.run,) = Results(chosen.final).runs
        self.path = chosen.final.jobs[0].store.chosen.path.resolve()
        self._board = chosen.ranking.board

    def load(self, *overrides: str, device: str = "cpu") -> Model:
        """Load the chosen model.

        Args:
            overrides: Other thresholds, such as "metrics.max_error=0.02".
            device: Where the model predicts: "cpu", "auto", "cuda" or "mps".

        Example:
            choice.load().predict(new_rows).to_frame()
        """
        return self.run.load(*overrides, device=device)

    def leaderboard(self) -> pd.DataFrame:
        """Return the members and their blend on validation rows, as leaderboard.csv would.

        Example:
            choice.leaderboard()[["label", "nll"]]
        """
        header, rows = as_values([self._board])
        return pd.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return "\n".join(self.reasons)
