"""Logging to W&B. Local files are the record, so nothing here may raise, prompt or hang.

No example or cell of a user's own data goes there, whatever `examples` says.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from uqbench.core.options import Options
from uqbench.metrics.settings import MetricRow
from uqbench.results import privacy
from uqbench.results import wandb_client as client
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.system.errors import cause
from uqbench.system.wording import counted

_LONGEST_LABEL = 64
# On small data, logging an epoch costs a good part of training it.
_DENSE_EPOCHS, _LATER_INTERVAL = 20, 10
_AGGREGATE_FIGURES = ("training", "reliability", "scores")


@dataclass(frozen=True, kw_only=True)
class WandbSettings(Options):
    """What is left empty follows the client's own settings."""

    mode: Literal["auto", "online", "offline", "disabled"]
    project: str | None
    entity: str | None
    group: str | None
    tags: tuple[str, ...]


class WandbLogger:
    """One W&B run. After any failure it warns once and does nothing more."""

    def __init__(
        self,
        settings: WandbSettings,
        output_dir: Path,
        name: str,
        config: Mapping[str, Any],
        sweep: str | None,
        job_type: str = "run",
    ) -> None:
        self._run: Any = None
        self._is_public = privacy.is_all_public(config)
        config = privacy.config_without_cells(config)
        labels = {"name": name, "group": sweep and f"sweep-{sweep}", "job_type": job_type}
        modes = {"online": ["online", "offline"], "offline": ["offline"], "disabled": []}
        for mode in modes[client.usable_mode(settings.mode)]:
            start = partial(_start, settings, mode, output_dir, config, labels)
            self._run = self._run or client.guarded(start, client.START_SECONDS)

    def log_epoch(self, epoch: Mapping[str, Any]) -> None:
        if epoch["epoch"] > _DENSE_EPOCHS and epoch["epoch"] % _LATER_INTERVAL:
            return
        values = {f"{epoch['phase']}/{k}": v for k, v in epoch.items() if k != "phase"}
        self._call(lambda run: run.log(values))

    def log_table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        def log(run: Any) -> None:
            import wandb

            table = wandb.Table(columns=list(columns), data=[[*map(_shared, row)] for row in rows])
            if run.offline:  # unbound, it would also become an artifact with an absolute path
                table.bind_to_run(run, name, run.step)
            run.log({name: table})

        self._call(log)

    def log_results(self, folder: RunFolder, record: Finished) -> None:
        def log(run: Any) -> None:
            import wandb

            kept = {"ood_score", "fitted", "seconds", "warnings", "latency_ms", "parameters"}
            summary = record.model_dump(include=kept)
            figures = sorted(folder.figures_dir.glob("*.png"))
            if not self._is_public:  # any warning may quote a cell
                count = counted(len(record.warnings), "warning")
                summary["warnings"] = [f"See run.json for {count}."] if record.warnings else []
                figures = [file for file in figures if file.stem in _AGGREGATE_FIGURES]
            run.summary.update(record.metrics | summary)
            run.log({f"figures/{file.stem}": wandb.Image(str(file)) for file in figures})
            self.log_table("metrics", MetricRow._fields, folder.metrics())

        self._call(log)

    def finish(self, failed: bool = False) -> None:
        if run := self._run:
            client.guarded(lambda: run.finish(int(failed)), 1.5 * client.FINISH_SECONDS)
            self._run = None

    def _call(self, action: Callable[[Any], None]) -> None:
        """Logging only queues a message, so it needs no time limit."""
        try:
            if self._run:
                action(self._run)
        except Exception as error:
            client.give_up(cause(error))
            self.finish(failed=True)


def _shared(cell: Any) -> Any:
    return privacy.label_without_cells(cell) if isinstance(cell, str) else cell


def _start(
    settings: WandbSettings,
    mode: Any,
    output_dir: Path,
    config: Mapping[str, Any],
    fallbacks: Mapping[str, str | None],
) -> Any:
    import wandb

    theirs = wandb.setup().settings
    given = {
        "name": theirs.run_name,
        "group": settings.group or theirs.run_group,
        "job_type": theirs.run_job_type,
    }
    labels: dict[str, Any] = {
        key: text[:_LONGEST_LABEL] for key in given if (text := given[key] or fallbacks[key])
    }
    if theirs.run_id and fallbacks["group"]:  # or all jobs of the sweep would write to one run
        labels["id"] = f"{theirs.run_id}-{secrets.token_hex(4)}"
    tags = [tag for tag in settings.tags if 0 < len(tag) <= _LONGEST_LABEL]
    for tag in (tag for tag in settings.tags if tag not in tags):
        message = f"W&B's tags have 1 to {_LONGEST_LABEL} characters, so {tag!r} is left out."
        client.warn_once(f"tag {tag}", message)
    return wandb.init(
        project=settings.project or theirs.project or "uqbench",
        entity=settings.entity,
        tags=tags or None,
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
        **labels,
    )
