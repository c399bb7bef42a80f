"""Work that the jobs of one command share, such as reading their data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_done: ContextVar[dict[str, dict[object, Any]]] = ContextVar("done")


@contextmanager
def sharing() -> Iterator[None]:
    """A later block does the work again, since the files may have changed."""
    token = _done.set(_done.get({}))  # a forked worker keeps that of its parent
    try:
        yield
    finally:
        _done.reset(token)


def shared(
    kind: str, key: object, work: Callable[[], T], most: int = 1, if_: Callable[[T], bool] = bool
) -> T:
    """The latest few results of each kind are kept, if they pass the test."""
    kept = _done.get({}).setdefault(kind, {})
    if key in kept:
        return kept[key]
    if len(kept) == most:
        del kept[next(iter(kept))]
    if if_(result := work()):
        kept[key] = result
    return result
