"""Progress bars. They show only in a terminal, and vanish when they end."""

from tqdm import tqdm

_are_hidden = False


def progress_bar(what: str, total: int, done: int = 0, delay: float = 0) -> tqdm:
    hidden = _are_hidden or None
    return tqdm(desc=what, total=total, initial=done, disable=hidden, leave=False, delay=delay)


def hide_bars() -> None:
    """For a worker, which shares its terminal with the others."""
    global _are_hidden
    _are_hidden = True
