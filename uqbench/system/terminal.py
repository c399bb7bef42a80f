"""Terminal output. Markup is off, so that users' text stays text."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich import box
from rich.console import Console
from rich.table import Table
from tqdm import tqdm

from uqbench.system.notice import Notice

_MAX_WIDTH = 100
_silenced = ContextVar("silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """Show no message, warning, table or progress bar within the block.

    Other threads still print. A process that is forked within the block is silent too.

    >>> with silenced():
    ...     say("Nobody reads this.")
    """
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def is_silenced() -> bool:
    return _silenced.get()


def say(message: str | Notice, style: str | None = None, *, error: bool = False) -> None:
    """Print a message in one of Rich's styles, to standard error if `error` is set."""
    if is_silenced():
        return
    with tqdm.external_write_mode():  # takes any bar out of the way
        console = _console(error)
        console.print(_printable(str(message), console), style=style, soft_wrap=True)


def say_wrapped(message: str | Notice, style: str | None = None, indent: str = "") -> None:
    """Print a message in lines that fit, with `indent` before all but the first."""
    lines = textwrap.wrap(
        str(message),
        width(),
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
    say("\n".join(lines), style)


def width() -> int:
    """Return the number of characters at which lines are wrapped."""
    return min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH)


def warn(message: str | Notice) -> None:
    say(f"Warning: {message}", "yellow", error=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    if is_silenced():
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    console = _console(error=False)
    for name in header:
        table.add_column(_printable(name, console), overflow="fold")
    for row in rows:
        table.add_row(*(_printable(cell, console) for cell in row))
    if not console.is_terminal:
        console.width = 1000  # a log file has no edge to wrap at
    console.print(table)


def _printable(text: str, console: Console) -> str:
    """Escape the letters that the stream's encoding lacks, as a pipe's does on Windows."""
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


def _console(error: bool) -> Console:
    return Console(stderr=error, markup=False, highlight=False, emoji=False, force_jupyter=False)
