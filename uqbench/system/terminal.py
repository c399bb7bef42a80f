"""Terminal output. Markup is off, so that users' text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def say(message: str, style: str | None = None, *, error: bool = False) -> None:
    _console(error).print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow", error=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = _console(error=False)
    if not console.is_terminal:
        console.width = 1000  # a log file has no edge to wrap at
    console.print(table)


def _console(error: bool) -> Console:
    return Console(stderr=error, markup=False, highlight=False, emoji=False, force_jupyter=False)
