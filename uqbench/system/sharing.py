"""A cache of work that the jobs of one command share, such as reading their data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

T = TypeVar("T")
_results: ContextVar[dict[str, dict[object, object]]] = ContextVar("results")  # by kind and key


@contextmanager
def sharing(afresh: bool = False) -> Iterator[None]:
    """Keep the results of `shared` within the block, and no longer, since files may change.

    Unless `afresh`, it goes on with those of any block around it, or of a forked worker's parent.
    """
    token = _results.set({} if afresh else _results.get({}))
    try:
        yield
    finally:
        _results.reset(token)


def shared(
    kind: str,
    key: object,
    work: Callable[[], T],
    max_entries: int = 1,
    keep_if: Callable[[T], bool] = lambda _: True,
) -> T:
    """Return the result of `work`, which within `sharing` is done once for a kind and key.

    Of each kind, the latest `max_entries` results are kept, and only those that `keep_if` accepts.
    """
    kept = cast(dict[object, T], _results.get({}).setdefault(kind, {}))
    if key in kept:
        return kept[key]
    if len(kept) == max_entries:
        oldest = next(iter(kept))
        del kept[oldest]
    result = work()
    if keep_if(result):
        kept[key] = result
    return result
