"""Progress bars, which show only in a terminal and vanish when they end."""

import threading

from tqdm import tqdm

from uqbench.system.terminal import is_silenced

_are_hidden = False


class _Bar(tqdm):
    """A bar without tqdm's monitoring thread, so that workers can be forked."""

    monitor_interval = 0


def progress_bar(what: str, total: int, done: int = 0, delay: float = 0) -> tqdm:
    """Return a bar labelled `what` that counts from `done` to `total`, after `delay` seconds."""
    disable = True if _are_hidden or is_silenced() else None  # None: only in a terminal
    return _Bar(
        desc=what, total=total, initial=done, disable=disable, leave=False, delay=delay, miniters=1
    )


def hide_bars() -> None:
    """Turn off all bars of this process: a worker shares its terminal with the others."""
    global _are_hidden
    _are_hidden = True
    for bar_class in (tqdm, _Bar):  # a fork shares their lock, and may be killed while it holds it
        bar_class.set_lock(threading.RLock())
