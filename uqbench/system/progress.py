"""Progress bars. They show only in a terminal, and vanish when they end."""

import threading

from tqdm import tqdm

_are_hidden = False


class _Bar(tqdm):
    monitor_interval = 0  # no thread, so that workers can be forked


def progress_bar(what: str, total: int, done: int = 0, delay: float = 0) -> tqdm:
    hidden = _are_hidden or None
    return _Bar(
        desc=what, total=total, initial=done, disable=hidden, leave=False, delay=delay, miniters=1
    )


def hide_bars() -> None:
    """For a worker, which shares its terminal with the others."""
    global _are_hidden
    _are_hidden = True
    for kind in (tqdm, _Bar):  # a fork shares their lock, and may be killed while it holds it
        kind.set_lock(threading.RLock())
