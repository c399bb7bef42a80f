"""Decide whether W&B's client can go online, and put a time limit on all that it does."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache
from typing import Literal, TypeVar

from uqbench.system.errors import cause
from uqbench.system.terminal import warn

T = TypeVar("T")
Mode = Literal["online", "offline", "disabled"]

LOGIN_SECONDS = 8.0
START_SECONDS = 20.0
FINISH_SECONDS = 40.0
_SERVICE_VARIABLE = "WANDB_SERVICE"  # the client sets it while its background process runs
_FAILURE = "failed"
_warned_topics: set[str] = set()


@contextmanager
def wandb_session() -> Iterator[None]:
    """Leave W&B's variables as they were, and stop its service if the block started it."""
    before = _variables()
    try:
        yield
    finally:
        if _SERVICE_VARIABLE in os.environ and _SERVICE_VARIABLE not in before:
            import wandb

            call_or_warn(wandb.teardown, FINISH_SECONDS)
        _resolve_mode.cache_clear()
        _warned_topics.clear()
        for name in _variables().keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def is_disabled(requested: str) -> bool:
    """Tell, without importing the client, whether the option `wandb.mode` switches it off."""
    mode = os.environ.get("WANDB_MODE") if requested == "auto" else requested
    return mode == "disabled"


def usable_mode(requested: str) -> Mode:
    """Return the mode to log in, given the option `wandb.mode`.

    After one failure, later runs log offline, so that a dead server is waited for only once.
    """
    mode = _resolve_mode(requested)
    return "offline" if mode == "online" and _FAILURE in _warned_topics else mode


def call_or_warn(action: Callable[[], T], seconds: float) -> T | None:
    """Return what a call to the client returns. If it raises or is late, warn and return None."""
    try:
        return _call_with_timeout(action, seconds)
    except Exception as error:
        warn_of_failure(error)
        return None


def warn_of_failure(error: Exception) -> None:
    warn_once(
        _FAILURE,
        f"W&B failed ({cause(error)}). The local results are not affected, and `wandb sync` "
        "uploads what it logged in the output folder's wandb/.",
    )


def warn_once(topic: str, message: str) -> None:
    """Warn, unless this session has already warned on this topic."""
    if topic not in _warned_topics:
        _warned_topics.add(topic)
        warn(message)


@cache
def _resolve_mode(requested: str) -> Mode:
    """Return the mode in which the client logs.

    It is online only with an API key that works, since otherwise the client prompts or retries.
    """
    if is_disabled(requested):
        return "disabled"  # without the seconds that the import takes
    if requested != "auto":
        os.environ["WANDB_MODE"] = requested
    # The client reports its errors to its server even before it knows whether it is online.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    settings = call_or_warn(lambda: wandb.setup().settings, START_SECONDS)
    if settings is None:
        return "disabled"
    mode = settings.mode if requested == "auto" else requested
    if mode == "disabled":
        return "disabled"
    if mode in ("offline", "dryrun"):
        return "offline"
    if wandb.run is not None and not wandb.run.offline:  # the caller has logged in
        return "online"
    try:
        if _call_with_timeout(lambda: wandb.login(prompt=False, verify=True), LOGIN_SECONDS):
            return "online"
    except Exception as error:
        warn(
            f"W&B cannot reach {settings.base_url} or log in ({cause(error)}), so it logs offline. "
            "Upload later with `wandb sync`."
        )
        return "offline"
    if "online" in (requested, os.environ.get("WANDB_MODE")):
        warn("W&B has no API key, so it logs offline. Run `wandb login` to go online.")
    return "offline"


def _call_with_timeout(action: Callable[[], T], seconds: float) -> T:
    """Call in a daemon thread, which unlike a pool's does not hold up the exit if it hangs."""
    future = Future[T]()

    def call() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    if not wait([future], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return future.result()


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if "WANDB_" in name}
