"""The W&B mirror. Local files are the record, so nothing here may raise, prompt or hang."""

import netrc
import os
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

from uqbench.core.options import Options
from uqbench.metrics.scoring import Row
from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.system.errors import cause
from uqbench.system.terminal import warn

_PROBE_SECONDS = 3
_START_SECONDS = 20
_FINISH_SECONDS = 60
_LONGEST_LABEL = 64
_SERVICE = "WANDB_SERVICE"  # the client sets it while its background process runs
# On small data, logging an epoch costs a good part of training it.
_DENSE_EPOCHS, _LATER_INTERVAL = 100, 10


@dataclass(frozen=True, kw_only=True)
class WandbSettings(Options):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str
    entity: str | None
    group: str | None
    tags: tuple[str, ...]


class Mirror:
    """One W&B run. After any failure it warns once and does nothing more."""

    def __init__(
        self,
        settings: WandbSettings,
        output_dir: Path,
        name: str,
        config: Mapping[str, Any],
        job_type: str = "run",
    ) -> None:
        self._run: Any = None
        mode = _usable_mode(settings.mode)
        if mode != "disabled":
            labels = {"name": name, "group": settings.group, "job_type": job_type}
            labels = {key: text and text[:_LONGEST_LABEL] for key, text in labels.items()}
            self._run = _guard(
                lambda: _start(settings, mode, output_dir, config, labels), _START_SECONDS
            )

    def log_epoch(self, epoch: Mapping[str, Any]) -> None:
        if epoch["epoch"] > _DENSE_EPOCHS and epoch["epoch"] % _LATER_INTERVAL:
            return
        values = {f"{epoch['phase']}/{k}": v for k, v in epoch.items() if k != "phase"}
        self._call(lambda run: run.log(values))

    def log_table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        def log(run: Any) -> None:
            import wandb

            table = wandb.Table(columns=list(columns), data=[list(row) for row in rows])
            run.log({name: table})

        self._call(log)

    def log_results(self, folder: RunFolder, record: Finished) -> None:
        def log(run: Any) -> None:
            import wandb

            kept = {"ood_score", "fitted", "seconds", "warnings", "latency_ms", "parameters"}
            run.summary.update(record.metrics | record.model_dump(include=kept))
            figures = sorted(folder.figures_dir.glob("*.png"))
            run.log({f"figures/{file.stem}": wandb.Image(str(file)) for file in figures})
            self.log_table("metrics", Row._fields, folder.metrics())

        self._call(log)

    def finish(self, failed: bool = False) -> None:
        if run := self._run:
            _guard(lambda: run.finish(exit_code=int(failed)), _FINISH_SECONDS)
            self._run = None

    def _call(self, action: Callable[[Any], None]) -> None:
        """Logging only queues a message, so it needs no time limit."""
        try:
            if self._run:
                action(self._run)
        except Exception as error:
            _give_up(cause(error))
            self.finish(failed=True)


@contextmanager
def wandb_session() -> Iterator[None]:
    """Leave W&B's variables as they were, and stop its service if the block started it."""
    before = _variables()
    try:
        yield
    finally:
        _usable_mode.cache_clear()
        if _SERVICE in os.environ and _SERVICE not in before:
            import wandb

            _guard(wandb.teardown, _FINISH_SECONDS)
        for name in _variables().keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if "WANDB_" in name}


def _guard(action: Callable[[], Any], seconds: float) -> Any:
    outcome: list[Any] = []

    def attempt() -> None:
        try:
            outcome.append(action())
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    if outcome and not isinstance(outcome[0], Exception):
        return outcome[0]
    _give_up(cause(outcome[0]) if outcome else f"no answer in {seconds} s")
    return None


def _give_up(reason: str) -> None:
    warn(f"W&B failed ({reason}). The local results are not affected.")


def _start(
    settings: WandbSettings,
    mode: Any,
    output_dir: Path,
    config: Mapping[str, Any],
    labels: Mapping[str, Any],
) -> Any:
    if mode == "offline":
        # The client reports errors by its global settings, whatever the mode of the run.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    # Tables are staged here, so that the output folder holds all that `wandb sync` needs.
    os.environ.setdefault("WANDB_DATA_DIR", str(output_dir.resolve() / "wandb" / "data"))
    import wandb

    return wandb.init(
        project=settings.project,
        entity=settings.entity,
        tags=settings.tags,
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
            init_timeout=_START_SECONDS / 2,
        ),
        **labels,
    )


@cache
def _usable_mode(mode: str) -> str:
    """Online only with a key and a server that answers: the client would prompt, or retry."""
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE", "").lower() or "auto"
    if mode in ("offline", "dryrun", "disabled"):
        return "disabled" if mode == "disabled" else "offline"
    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    if not _has_key(server):
        if mode != "auto":
            warn("W&B has no API key, so it logs offline. Run `wandb login` to go online.")
        return "offline"
    if not _answers(server):
        warn(f"W&B cannot reach {server}, so it logs offline. Upload later with `wandb sync`.")
        return "offline"
    return "online"


def _has_key(server: str) -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    for file in filter(None, [os.environ.get("NETRC"), "~/.netrc", "~/_netrc"]):
        try:
            return urlparse(server).netloc in netrc.netrc(str(Path(file).expanduser())).hosts
        except (OSError, netrc.NetrcParseError):
            continue
    return False


def _answers(server: str) -> bool:
    try:
        urllib.request.urlopen(server, timeout=_PROBE_SECONDS).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except (OSError, ValueError):
        return False
    return True
