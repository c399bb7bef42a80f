"""Log runs to W&B. Local files are the record, so nothing here may raise, prompt or hang.

No example or cell of a user's own data goes there, whatever `examples` says.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from uqbench.core.history import Epoch
from uqbench.core.options import Config, Options
from uqbench.metrics.settings import MetricRow
from uqbench.results import privacy
from uqbench.results import wandb_client as client
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.results.table import Value
from uqbench.system.wording import counted

if TYPE_CHECKING:
    from wandb import Run

_MAX_NAME_LENGTH = 64  # W&B's limit for names, groups and tags
# On small data, logging an epoch costs a good part of training it. So after the first epochs,
# only some are logged.
_FIRST_EPOCHS = 20
_LATER_EPOCH_INTERVAL = 10
_AGGREGATE_FIGURES = ("training", "reliability", "scores")  # these show no single example
_SUMMARY_FIELDS = {"ood_score", "fitted", "seconds", "warnings", "latency_ms", "parameters"}


@dataclass(frozen=True, kw_only=True)
class WandbSettings(Options):
    """The options under `wandb`. What is left empty follows the client's own settings."""

    mode: Literal["auto", "online", "offline", "disabled"]
    project: str | None
    entity: str | None
    group: str | None
    tags: tuple[str, ...]


class _DefaultNames(NamedTuple):
    """What a run is called where neither the command nor the client's settings say."""

    name: str
    group: str | None  # only the runs of a sweep have one
    job_type: str


class WandbLogger:
    """One W&B run. After any failure it warns once and does nothing more."""

    def __init__(
        self,
        settings: WandbSettings,
        output_dir: Path,
        name: str,
        config: Config,
        sweep: str | None,
        job_type: str = "run",
    ) -> None:
        self._is_public = privacy.is_all_public(config)
        self._run: Run | None = None
        mode = client.usable_mode(settings.mode)
        if mode == "disabled":
            return
        names = _DefaultNames(name, f"sweep-{sweep}" if sweep else None, job_type)
        start = partial(_start, settings, output_dir, privacy.config_without_cells(config), names)
        if mode == "online":
            self._run = client.call_or_warn(partial(start, "online"), client.START_SECONDS)
        if self._run is None:
            self._run = client.call_or_warn(partial(start, "offline"), client.START_SECONDS)

    def log_epoch(self, epoch: Epoch) -> None:
        """Log a row of history.csv, under the name of its phase."""
        number = epoch["epoch"]
        if number > _FIRST_EPOCHS and number % _LATER_EPOCH_INTERVAL:
            return
        phase = epoch["phase"]
        values = {f"{phase}/{name}": value for name, value in epoch.items() if name != "phase"}
        self._with_run(lambda run: run.log(values))

    def log_table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Value]]) -> None:
        """Log a table, which must hold no cell of the user's data."""

        def log(run: "Run") -> None:
            import wandb

            table = wandb.Table(columns=list(columns), data=[list(row) for row in rows])
            if run.offline:  # unbound, it would also become an artifact with an absolute path
                table.bind_to_run(run, name, run.step)
            run.log({name: table})

        self._with_run(log)

    def log_results(self, folder: RunFolder, record: Finished) -> None:
        """Log a stored run's summary, its figures and all its metrics."""

        def log(run: "Run") -> None:
            import wandb

            summary = record.model_dump(include=_SUMMARY_FIELDS)
            figures = sorted(folder.figures_dir.glob("*.png"))
            if not self._is_public:
                figures = [file for file in figures if file.stem in _AGGREGATE_FIGURES]
                if record.warnings:  # any of them may quote a cell
                    count = counted(len(record.warnings), "warning")
                    summary["warnings"] = [f"See run.json for {count}."]
            run.summary.update(record.metrics | summary)
            run.log({f"figures/{file.stem}": wandb.Image(str(file)) for file in figures})
            self.log_table("metrics", MetricRow._fields, folder.metrics())

        self._with_run(log)

    def finish(self, failed: bool = False) -> None:
        if self._run is not None:
            finish = partial(self._run.finish, exit_code=int(failed))
            client.call_or_warn(finish, 1.5 * client.FINISH_SECONDS)
            self._run = None

    def _with_run(self, action: Callable[["Run"], None]) -> None:
        """Act on the run if there is one. The client itself limits how long logging can take."""
        if self._run is None:
            return
        try:
            action(self._run)
        except Exception as error:
            client.warn_of_failure(error)
            self.finish(failed=True)


def _start(
    settings: WandbSettings,
    output_dir: Path,
    config: Config,
    defaults: _DefaultNames,
    mode: Literal["online", "offline"],
) -> "Run":
    """Start a W&B run. The command's settings come first, then the client's, and then ours."""
    import wandb

    theirs = wandb.setup().settings
    group = settings.group or theirs.run_group or defaults.group
    run_id = None
    if theirs.run_id and defaults.group:  # or all jobs of the sweep would write to one run
        run_id = f"{theirs.run_id}-{secrets.token_hex(4)}"
    return wandb.init(
        project=settings.project or theirs.project or "uqbench",
        entity=settings.entity,
        id=run_id,
        name=(theirs.run_name or defaults.name)[:_MAX_NAME_LENGTH],
        group=group[:_MAX_NAME_LENGTH] if group else None,
        job_type=(theirs.run_job_type or defaults.job_type)[:_MAX_NAME_LENGTH],
        tags=_valid_tags(settings.tags) or None,
        config=dict(config),
        dir=output_dir,
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=mode == "offline",
            x_save_requirements=False,
            init_timeout=client.START_SECONDS / 2,
            finish_timeout=client.FINISH_SECONDS,
            finish_timeout_raises=True,
        ),
    )


def _valid_tags(tags: Sequence[str]) -> list[str]:
    """Return the tags that W&B accepts, and warn of each other one."""
    valid = []
    for tag in tags:
        if 0 < len(tag) <= _MAX_NAME_LENGTH:
            valid.append(tag)
        else:
            message = f"W&B's tags have 1 to {_MAX_NAME_LENGTH} characters, so {tag!r} is left out."
            client.warn_once(f"tag {tag}", message)
    return valid
