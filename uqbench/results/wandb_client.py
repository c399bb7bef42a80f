"""Whether W&B's client can go online, and time limits on all that it does."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from uqbench.system.errors import cause
from uqbench.system.terminal import warn

LOGIN_SECONDS, START_SECONDS, FINISH_SECONDS = 8.0, 20.0, 40.0
_SERVICE = "WANDB_SERVICE"  # the client sets it while its background process runs
_FAILED = "failed"
_warned: set[str] = set()  # the topics


@contextmanager
def wandb_session() -> Iterator[None]:
    """Leave W&B's variables as they were, and stop its service if the block started it."""
    before = _variables()
    try:
        yield
    finally:
        if _SERVICE in os.environ and _SERVICE not in before:
            import wandb

            guarded(wandb.teardown, FINISH_SECONDS)
        _mode.cache_clear()
        _warned.clear()
        for name in _variables().keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def is_disabled(asked: str) -> bool:
    return (os.environ.get("WANDB_MODE") if asked == "auto" else asked) == "disabled"


def usable_mode(asked: str) -> str:
    """After one failure, later runs log offline, so that a dead server is waited for only once."""
    mode = _mode(asked)
    return "offline" if mode == "online" and _FAILED in _warned else mode


def guarded(action: Callable[[], Any], seconds: float) -> Any:
    """What it returns, or None and a warning."""
    try:
        return _within(action, seconds)
    except Exception as error:
        give_up(cause(error))
        return None


def give_up(reason: str) -> None:
    warn_once(
        _FAILED,
        f"W&B failed ({reason}). The local results are not affected, and `wandb sync` uploads "
        "what it logged in the output folder's wandb/.",
    )


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warn(message)


@cache
def _mode(asked: str) -> str:
    """The client's own, but online only with a key that works: it would prompt, or retry."""
    if is_disabled(asked):
        return "disabled"  # without the seconds that the import takes
    if asked != "auto":
        os.environ["WANDB_MODE"] = asked
    # The client reports its errors to its server even before it knows whether it is online.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    if (settings := guarded(lambda: wandb.setup().settings, START_SECONDS)) is None:
        return "disabled"
    mode = settings.mode if asked == "auto" else asked
    if mode in ("offline", "dryrun", "disabled"):
        return "disabled" if mode == "disabled" else "offline"
    if wandb.run is not None and not wandb.run.offline:  # the caller has logged in
        return "online"
    try:
        if _within(lambda: wandb.login(prompt=False, verify=True), LOGIN_SECONDS):
            return "online"
        if "online" in (asked, os.environ.get("WANDB_MODE")):
            warn("W&B has no API key, so it logs offline. Run `wandb login` to go online.")
    except Exception as error:
        warn(
            f"W&B cannot reach {settings.base_url} or log in ({cause(error)}), so it logs offline. "
            "Upload later with `wandb sync`."
        )
    return "offline"


def _within(action: Callable[[], Any], seconds: float) -> Any:
    outcome: list[Any] = []

    def attempt() -> None:
        try:
            outcome.append(action())
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome or isinstance(outcome[0], Exception):
        raise outcome[0] if outcome else TimeoutError(f"no answer in {seconds:g} s")
    return outcome[0]


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if "WANDB_" in name}
